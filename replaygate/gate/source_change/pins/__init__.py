"""Characterization tests (pins), which record the behaviour of code on the base."""
