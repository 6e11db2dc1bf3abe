"""Import traces from other tools' logs, and store them in the trace repository."""
