"""Run store I/O in threads."""

from collections.abc import Callable, Sequence

IO_CONCURRENCY = 16


def map_concurrently[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Map an I/O-bound `function` over `items` in a thread pool.

    A failure cancels the calls that have not started.
    """
    if len(items) < 2:
        return [function(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(IO_CONCURRENCY) as pool:
        return list(pool.map(function, items))
