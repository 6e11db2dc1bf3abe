"""Durable objects, logs and the trial cache, in a directory or an S3 bucket."""
