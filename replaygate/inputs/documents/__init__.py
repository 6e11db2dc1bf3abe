"""Reading and writing the YAML, JSON and JSONL files that users keep in a project."""
