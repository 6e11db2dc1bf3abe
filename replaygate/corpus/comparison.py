"""Two builds and what is derived from them: the corpus, the policy and each case's context."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from replaygate.corpus.decisions import Decisions
from replaygate.corpus.grading_config import GradingConfig
from replaygate.corpus.merge import Corpus, CorpusEntry
from replaygate.corpus.selection import select_entries
from replaygate.corpus.source import CorpusSource, annotate_baseline_errors
from replaygate.inputs.builds.build import Build
from replaygate.inputs.context.resolver import Resolution, Resolver
from replaygate.model.config import Policy
from replaygate.model.digest import compute_digest
from replaygate.model.loaded_case import LoadedCase
from replaygate.model.run import RunSpec
from replaygate.model.timestamps import parse_timestamp
from replaygate.model.trial import Side

ProviderTexts = Mapping[Side, Mapping[str, dict[str, str]]]
"""The texts of live context providers by side, case id and provider. Empty without `--live-providers`."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """An immutable run specification with its builds. Derived values are computed lazily, without I/O."""

    spec: RunSpec
    source: CorpusSource
    candidate: Build
    """The build that runs as the candidate: the one in `source`, or a partial build of it."""
    selected_ids: frozenset[str] | None = None
    """If set, the ids of the entries to run, instead of those that `spec.options` selects."""

    def with_candidate(self, build: Build) -> Comparison:
        """Return a comparison that runs `build` on the same corpus and grading configuration."""
        return replace(self, candidate=build)

    @property
    def baseline(self) -> Build | None:
        return self.source.builds.baseline

    @property
    def baseline_cases(self) -> list[LoadedCase]:
        return self.source.builds.baseline_cases

    @property
    def candidate_cases(self) -> list[LoadedCase]:
        return self.source.builds.candidate_cases

    @property
    def decisions(self) -> Decisions:
        return self.source.decisions

    @property
    def grading_config(self) -> GradingConfig | None:
        return self.source.grading_config

    @property
    def corpus(self) -> Corpus:
        return self.source.corpus

    @property
    def builds(self) -> dict[Side, Build]:
        """The baseline, if there is one, and then the candidate."""
        if self.baseline is None:
            return {"candidate": self.candidate}
        return {"baseline": self.baseline, "candidate": self.candidate}

    @cached_property
    def policy(self) -> Policy:
        """The baseline's policy. An environment that the candidate adds uses the baseline's default."""
        config = (self.baseline or self.candidate).config
        return config.environments.get(
            self.spec.environment, config.environments[config.default_environment]
        ).policy

    @cached_property
    def entries(self) -> list[CorpusEntry]:
        """The corpus entries that this run selects."""
        if self.selected_ids is not None:
            return [entry for entry in self.corpus.entries if entry.id in self.selected_ids]
        return select_entries(self.corpus.entries, self.spec.options.cases, self.spec.options.sample)

    @cached_property
    def resolvers(self) -> dict[Side, Resolver]:
        candidate_resolver = Resolver(self.candidate)
        if self.baseline is None:
            return {"candidate": candidate_resolver}
        with annotate_baseline_errors():
            baseline_resolver = Resolver(self.baseline)
        candidate_resolver.index.follow_renames(baseline_resolver.index)
        return {"baseline": baseline_resolver, "candidate": candidate_resolver}

    def get_evaluation_time(self, entry: CorpusEntry) -> datetime:
        at = entry.loaded.case.at
        return parse_timestamp(at) if at else self.spec.instant

    def resolve_context(self, side: Side, entry: CorpusEntry, live_texts: ProviderTexts) -> Resolution:
        """Resolve the context of `entry` on `side`.

        Both builds are resolved at the same time, and at the coordinates of the case's own build.
        """
        case = entry.loaded.case
        providers = entry.added_providers | case.providers if entry.added_providers else case.providers
        if self.spec.options.live_providers:
            providers = providers | live_texts[side][entry.id]
        return self.resolvers[side].resolve_context(
            entry.loaded.coordinates, self.get_evaluation_time(entry), providers
        )

    @cached_property
    def key(self) -> str:
        """The key under which results are stored, so that no run hides the verdict of another kind of run."""
        spec = self.spec
        corpus = [(entry.id, entry.loaded.scenario, entry.quarantine is None) for entry in self.entries]
        return compute_digest(
            [spec.candidate, spec.baseline, spec.environment, corpus, self.policy, spec.purpose]
        )
