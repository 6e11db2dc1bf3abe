"""Run sampled trials under a budget, store them, and convert them to recordings."""
