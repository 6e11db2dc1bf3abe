"""The progress reporting interface for trial runs."""

import sys


class Progress:
    """Receives trial counts. This base class does not display them."""

    def add_trials(self, trial_count: int) -> None:
        """Add `trial_count` to the number of planned trials."""

    def print_message(self, text: str) -> None:
        """Print a message about the cost of live trials. It is printed however the gate is run."""
        print(text, file=sys.stderr, flush=True)

    def advance_trials(self, trial_count: int) -> None:
        """Add `trial_count` to the number of completed trials."""
