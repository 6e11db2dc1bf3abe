"""Promote a passing build to an environment, and attest that it passed."""
