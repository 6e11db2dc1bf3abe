"""Render a report as terminal text, Markdown, JUnit, CSV or HTML."""
