"""Measure judges against labelled pairs."""
