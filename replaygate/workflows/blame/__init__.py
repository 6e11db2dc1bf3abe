"""Find which of the changes between two builds caused a regression."""
