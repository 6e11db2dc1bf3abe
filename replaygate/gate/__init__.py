"""The stages of a comparison. The CLI, the Python API and Dagster all drive these."""
