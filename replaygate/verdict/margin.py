"""The margin rule: whether a change in a score or a pass rate is large enough to count."""

from typing import TYPE_CHECKING, overload

if TYPE_CHECKING:
    import polars as pl

# Both are far below any margin and far above float error: 0.95 - 0.90 must reach a margin of 0.05.
TOLERANCE = 1e-9
SCORE_DECIMALS = 9


@overload
def is_at_least_margin(change: float, margin: float, tolerance: float = ...) -> bool: ...
@overload
def is_at_least_margin(change: pl.Expr, margin: float, tolerance: float = ...) -> pl.Expr: ...
def is_at_least_margin(
    change: float | pl.Expr, margin: float, tolerance: float = TOLERANCE
) -> bool | pl.Expr:
    """Return whether `change` is positive and at least `margin`, within `tolerance`.

    Pass `tolerance=0` for a change that is already rounded to `SCORE_DECIMALS`.
    """
    return (change > tolerance) & (change >= margin - tolerance)
