"""Aggregate one build's context metrics over the cases of a run."""

from collections import Counter

from replaygate.inputs.context.bitset import BitsetCounter
from replaygate.inputs.context.index import SEPARATOR, MaterialIndex
from replaygate.inputs.context.resolver import CHARACTERS_PER_TOKEN, Resolution
from replaygate.model.case import Case
from replaygate.model.context_report import CONTEXT_BUDGET_CHECK, ContextMetrics, LayerMetrics, Rate

FailureMessages = dict[str, str]
"""The message of each context check that a case failed."""


def compute_context_metrics(
    index: MaterialIndex, cases: list[Case], contexts: list[Resolution], failures: list[FailureMessages]
) -> ContextMetrics:
    tests = [row for row in zip(cases, contexts, failures, strict=True) if row[0].expect.context]
    required = included = forbidden = leaked = 0
    for case, context, _ in tests:
        assert case.expect.context
        for name in case.expect.context.require:
            required += 1
            included += context.has_rendered_text(name)
        for name in case.expect.context.forbid:
            forbidden += 1
            leaked += bool(context.select_rendered(name))
    unknown_flags = [bool(context.missing_providers) for _, context, messages in tests if not messages]
    return ContextMetrics(
        required_included=Rate.from_counts(included, required),
        forbidden_leaked=Rate.from_counts(leaked, forbidden),
        stale_rendered=sum((context.rendered & context.expired).bit_count() for context in contexts),
        unknown_applicability=sum(context.unknown.bit_count() for context in contexts),
        budget_failures=sum(
            any(check.startswith(CONTEXT_BUDGET_CHECK) for check in messages)
            for messages in failures
            if messages
        ),
        tests_passed=Rate.from_counts(unknown_flags.count(False), len(tests)),
        tests_unknown=unknown_flags.count(True),
        mean_materials=_compute_mean(sum(context.rendered.bit_count() for context in contexts), contexts),
        mean_tokens=_compute_mean(sum(context.tokens for context in contexts), contexts),
        layers=_compute_layer_metrics(index, contexts),
    )


def _compute_layer_metrics(index: MaterialIndex, contexts: list[Resolution]) -> list[LayerMetrics]:
    rendered, trimmed = BitsetCounter(), BitsetCounter()
    provider_lengths: Counter[tuple[str, BitsetCounter]] = Counter()
    for context in contexts:
        rendered.add_bitset(context.rendered)
        trimmed.add_bitset(context.trimmed)
        for position, text in context.provided.items():
            counter = rendered if context.rendered >> position & 1 else trimmed
            provider_lengths[index.providers[position].layer.name, counter] += len(text)

    def compute_means(name: str, counter: BitsetCounter) -> tuple[float | None, float | None]:
        count = counter.count_members(index.by_layer[name])
        length = counter.sum_weights(index.by_layer[name], index.sizes) - count * len(SEPARATOR)
        return _compute_mean(count, contexts), _compute_mean(
            (length + provider_lengths[name, counter]) / CHARACTERS_PER_TOKEN, contexts
        )

    return [
        LayerMetrics(name, *compute_means(name, rendered), *compute_means(name, trimmed))
        for name in index.by_layer
    ]


def _compute_mean(total: float, contexts: list[Resolution]) -> float | None:
    return round(total / len(contexts), 2) if contexts else None
