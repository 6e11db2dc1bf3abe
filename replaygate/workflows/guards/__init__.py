"""Create guards from incidents, and version, edit and verify cases."""
