"""The data of the report's plots."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from math import ceil
from statistics import fmean

from replaygate.model.report import Report

BINS_PER_SIDE = 10


@dataclass
class ScorePlot:
    name: str
    deltas: list[float]

    @property
    def mean(self) -> float:
        return fmean(self.deltas)

    @property
    def decreased_count(self) -> int:
        return sum(delta < 0 for delta in self.deltas)

    @property
    def increased_count(self) -> int:
        return sum(delta > 0 for delta in self.deltas)

    @property
    def bins(self) -> dict[int, int]:
        """Case counts by tenths of score change.

        Bin 0 has only exact zeros, so small decreases stay visible.
        """
        return Counter(_get_bin_index(delta) for delta in self.deltas)


def _get_bin_index(delta: float) -> int:
    size = min(BINS_PER_SIDE, ceil(round(abs(delta) * BINS_PER_SIDE, 6)))
    return size if delta > 0 else -size


def build_score_plots(report: Report) -> list[ScorePlot]:
    """Return one plot per score, the largest mean decrease first."""
    deltas = defaultdict(list)
    for result in report.results:
        for name, delta in result.deltas.items():
            deltas[name].append(delta)
    return sorted((ScorePlot(*item) for item in deltas.items()), key=lambda plot: plot.mean)


@dataclass
class LayerBar:
    layer: str
    side: str
    tokens: float
    trimmed: float

    @property
    def total(self) -> float:
        return self.tokens + self.trimmed


def build_layer_bars(report: Report) -> list[LayerBar]:
    """Return the token bars grouped by layer, the baseline's first."""
    bars = defaultdict(list)
    for side in ("baseline", "candidate"):
        metrics = getattr(report.context, side, None)
        for layer in metrics.layers if metrics else ():
            bars[layer.name].append(LayerBar(layer.name, side, layer.tokens or 0, layer.trimmed_tokens or 0))
    return [bar for bars_of_layer in bars.values() for bar in bars_of_layer]
