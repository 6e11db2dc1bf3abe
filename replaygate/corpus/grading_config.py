"""The settings that grade a case: those of its own build, except for those that a decision changed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from replaygate.corpus.decision_scope import compute_scorer_digest, covers_setting_code
from replaygate.inputs.builds.build import Build
from replaygate.model.case import Decision
from replaygate.model.config import Config
from replaygate.model.digest import compute_digest

_FIELD_BY_SETTING_KIND = {"tool": "tools", "scorer": "scorers", "judge": "judges"}
_SCALAR_SETTINGS = ("cascade", "masks", "tool_errors")


@dataclass(frozen=True, eq=False)
class GradingConfig:
    owner: Build
    config: Config
    blessed: frozenset[str] = field(default_factory=frozenset)
    """The settings that are taken from the candidate."""

    def is_blessed(self, kind: str, name: str) -> bool:
        """Return whether a new decision covers exactly the candidate's change to this setting."""
        return f"{kind}:{name}" in self.blessed


def is_setting(name: str) -> bool:
    kind, separator, _ = name.partition(":")
    return kind in _FIELD_BY_SETTING_KIND if separator else name in _SCALAR_SETTINGS


def get_setting_value(config: Config, setting: str) -> Any:
    kind, separator, name = setting.partition(":")
    return getattr(config, _FIELD_BY_SETTING_KIND[kind]).get(name) if separator else getattr(config, setting)


def compute_setting_digest(config: Config, setting: str) -> str:
    return compute_digest(get_setting_value(config, setting))


def iter_changed_settings(baseline: Config, candidate: Config) -> Iterator[str]:
    """Yield the grading settings that `candidate` changes or removes.

    An added tool, scorer or judge is not a change.
    """
    named_settings = [
        f"{kind}:{name}"
        for kind, table in _FIELD_BY_SETTING_KIND.items()
        for name in getattr(baseline, table)
    ]
    return (
        setting
        for setting in (*named_settings, *_SCALAR_SETTINGS)
        if get_setting_value(baseline, setting) != get_setting_value(candidate, setting)
    )


def iter_rewritten_scorers(baseline: Build, candidate: Build) -> Iterator[str]:
    """Yield the scorer settings whose reference is unchanged and whose code is not."""
    for name, reference in baseline.config.scorers.items():
        if (
            candidate.config.scorers.get(name) == reference
            and baseline.source_digest != candidate.source_digest
            and compute_scorer_digest(baseline, reference) != compute_scorer_digest(candidate, reference)
        ):
            yield f"scorer:{name}"


def covers_setting_change(decision: Decision, baseline: Build, candidate: Build) -> bool:
    """Return whether `decision` was made for exactly the change from `baseline` to `candidate`."""
    setting = decision.setting or ""
    return (
        is_setting(setting)
        and decision.old == compute_setting_digest(baseline.config, setting)
        and decision.new == compute_setting_digest(candidate.config, setting)
        and covers_setting_code(decision, baseline, candidate)
    )


def build_baseline_grading_config(
    baseline: Build, candidate: Build, decisions: list[Decision]
) -> GradingConfig:
    """Return the baseline's grading configuration, with the candidate's value of each blessed setting."""
    blessed = frozenset(
        decision.setting
        for decision in decisions
        if decision.setting and covers_setting_change(decision, baseline, candidate)
    )
    changes: dict[str, Any] = {
        table: dict(getattr(baseline.config, table)) for table in _FIELD_BY_SETTING_KIND.values()
    }
    for setting in blessed:
        kind, separator, name = setting.partition(":")
        value = get_setting_value(candidate.config, setting)
        if not separator:
            changes[setting] = value
        elif value is None:
            changes[_FIELD_BY_SETTING_KIND[kind]].pop(name, None)
        else:
            changes[_FIELD_BY_SETTING_KIND[kind]][name] = value
    changes["cascade"] = [
        name for name in changes.get("cascade", baseline.config.cascade) if name in changes["judges"]
    ]
    return GradingConfig(baseline, msgspec.structs.replace(baseline.config, **changes), blessed)
