"""Grade one trace against one case."""
