"""The single-file HTML report, and the components that it shares with the web workspace."""
