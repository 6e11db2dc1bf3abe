"""Cases, the decisions about them, and the corpus that one comparison runs."""
