"""Dagster jobs, sensors, schedules and the Definitions."""
