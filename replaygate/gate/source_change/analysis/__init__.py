"""Static analysis of the symbols that a diff of Python source changes and affects."""
