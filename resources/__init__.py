"""Dagster resources and the Parquet IO manager."""
