"""Compare two files of recorded runs without replaying them."""
