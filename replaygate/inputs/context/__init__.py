"""Resolve the context text that a build passes to its agent for one case."""
