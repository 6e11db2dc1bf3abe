"""The workspace: pages and a JSON API over the functions that the command line calls."""
