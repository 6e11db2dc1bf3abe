"""Automation for unattended deployments: the logic behind the Dagster sensors, schedule and shards."""
