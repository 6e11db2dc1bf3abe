"""Run a build's agent on cases in worker processes."""
