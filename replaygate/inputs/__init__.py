"""What a run reads: the project, its builds, context and traces."""
