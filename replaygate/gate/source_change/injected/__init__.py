"""Modules that run in the project's interpreter. They import only the standard library."""
