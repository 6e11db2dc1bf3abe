"""Static analysis of the Python code in a build. Nothing is imported or run."""
