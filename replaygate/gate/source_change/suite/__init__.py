"""Run a project's tests, and determine the cause of each failure."""
