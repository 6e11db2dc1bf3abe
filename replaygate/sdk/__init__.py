"""Code that runs in the agent's interpreter (Python 3.10 or later). It uses only the standard library."""
