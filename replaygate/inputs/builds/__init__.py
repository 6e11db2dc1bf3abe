"""Immutable, content-addressed snapshots of a project."""
