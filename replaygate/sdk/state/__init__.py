"""The state of a tool call: what it reads from and writes to `self`, contexts, closures and arguments."""
