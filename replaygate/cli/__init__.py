"""The command line. Command modules import the library inside their functions, to reduce startup time."""
