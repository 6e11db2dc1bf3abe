"""Progress on standard error: a bar on a terminal, otherwise periodic log lines."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from replaygate.trials.progress import Progress

_LOG_INTERVAL_S = 10


class _LogProgress(Progress):
    def __init__(self) -> None:
        self.completed = self.total = 0
        self._last_logged_at = time.monotonic()

    def add_trials(self, trials: int) -> None:
        self.total += trials

    def advance_trials(self, trials: int) -> None:
        self.completed += trials
        if time.monotonic() - self._last_logged_at > _LOG_INTERVAL_S:
            self.log_progress()

    def log_progress(self) -> None:
        self._last_logged_at = time.monotonic()
        print(f"replayed {self.completed:,} of {self.total:,} trials", file=sys.stderr)


class _BarProgress(Progress):
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        columns = (
            "Replaying",
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
        )
        self.bar = progress.Progress(
            *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
        )
        self._task = self.bar.add_task("", total=None)
        self._total = 0

    def add_trials(self, trials: int) -> None:
        self._total += trials
        self.bar.update(self._task, total=self._total)

    def advance_trials(self, trials: int) -> None:
        self.bar.advance(self._task, trials)


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Yield a `Progress` that writes to standard error."""
    if sys.stderr.isatty():
        with (bar := _BarProgress()).bar:
            yield bar
    else:
        yield (log := _LogProgress())
        if log.total:
            log.log_progress()
