"""Summarize judge usage for the report."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from replaygate.model.digest import shorten_id
from replaygate.model.judges import JudgeConfig, JudgeIdentity, JudgeResponse, ModelUsage, TierSummary
from replaygate.model.text import format_count


def summarize_tiers(responses: Iterable[JudgeResponse]) -> list[TierSummary]:
    """Return the calls, tokens and cost of each tier, then of each judge outside the cascade."""
    groups: dict[tuple[bool, int, str, str], list[JudgeResponse]] = defaultdict(list)
    for response in responses:
        groups[response.tier is None, response.tier or 0, response.judge.id, response.judge.digest].append(
            response
        )
    return [
        TierSummary(
            judge=group[0].judge,
            tier=group[0].tier,
            opinions=len(group),
            cached=sum(response.cached for response in group),
            failed=sum(response.error is not None for response in group),
            spend=sum((response.spend for response in group), ModelUsage()),
        )
        for group in (groups[key] for key in sorted(groups))
    ]


def describe_pin_mismatch(pinned: JudgeIdentity, configs: Mapping[str, JudgeConfig]) -> str | None:
    """Describe how the `pinned` judge differs from its entry in `configs`, or return None."""
    pin_description = f"judge {pinned.id} was pinned as {pinned.model} ({shorten_id(pinned.digest)})"
    if pinned.id not in configs:
        return f"{pin_description} and is no longer configured"
    current = configs[pinned.id].compute_identity(pinned.id)
    return (
        None
        if current == pinned
        else f"{pin_description} and is now {current.model} ({shorten_id(current.digest)})"
    )


def describe_tier(summary: TierSummary) -> str:
    spend = summary.spend
    cost = "cost unknown" if spend.cost_usd is None else f"${spend.cost_usd:.4f}"
    tier = f"tier {summary.tier}, " if summary.tier else ""
    return (
        f"{summary.judge.id} ({tier}{summary.judge.model}): {format_count(spend.calls, 'call')}, "
        f"{spend.usage.input_tokens:,} tokens in, {spend.usage.output_tokens:,} out, {cost}; "
        f"{summary.cached} cached, {summary.failed} failed"
    )
