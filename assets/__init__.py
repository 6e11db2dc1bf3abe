"""Dagster assets and asset checks. They only wire the stages in `replaygate.gate`."""
