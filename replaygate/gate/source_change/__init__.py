"""The source-change gate, which detects regressions caused by a diff of the project's source."""
