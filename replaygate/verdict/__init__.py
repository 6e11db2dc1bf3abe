"""Derive deltas, findings and a verdict from trials."""
