"""Call a build's live context providers in a worker process that runs from the build's snapshot."""

from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from replaygate.corpus.comparison import Comparison, ProviderTexts
from replaygate.errors import UsageError
from replaygate.inputs.builds.build import Build
from replaygate.inputs.project import Project
from replaygate.model.config import Coordinates
from replaygate.model.loaded_case import LoadedCase
from replaygate.trials.runtime import TrialRuntime
from replaygate.trials.worker_process import WorkerFailure


class ProviderRequest(NamedTuple):
    """The input of a provider function."""

    case_id: str | None
    input: Any
    metadata: dict[str, Any]
    coordinates: Coordinates
    at: datetime


class ProviderResponse(msgspec.Struct):
    texts: dict[str, str] = {}
    problem: str | None = None


def fetch_provider_texts(
    project: Project, build: Build, requests: list[ProviderRequest]
) -> list[dict[str, str]]:
    """Return the provider texts for each of `requests`.

    Only providers that a layer uses and that `build` has a function for are called.
    """
    context = build.config.context
    used = {layer.provider for layer in context.layers}
    functions = {name: reference for name, reference in context.providers.items() if name in used}
    texts: list[dict[str, str]] = [{} for _ in requests]
    if not (functions and requests):
        return texts

    def build_batch(indexes: list[int]) -> tuple[None, list[Any]]:
        return None, [requests[index]._asdict() for index in indexes]

    with TrialRuntime(project) as workspace:
        launch = workspace.build_launch_spec(
            build,
            f"a provider ({', '.join(functions.values())})",
            {"context_providers": functions},
            is_contained=False,
        )
        for finished in workspace.create_pool(launch, 1, ProviderResponse).run_jobs(
            len(requests), build_batch
        ):
            for index, result in finished:
                problem = result.abort.detail if isinstance(result, WorkerFailure) else result.problem
                if problem or isinstance(result, WorkerFailure):
                    case = f" for case {requests[index].case_id}" if requests[index].case_id else ""
                    raise UsageError(
                        project.redactor.redact_text(f"a provider returned no text{case}: {problem}")
                    )
                texts[index] = result.texts
    return texts


def fetch_live_texts(project: Project, comparison: Comparison) -> ProviderTexts:
    """Return the provider texts by side and case id, or none without `--live-providers`.

    Each build's own provider functions are called for it.
    """
    if not comparison.spec.options.live_providers:
        return {}
    require_provider_functions(*comparison.builds.values())
    case_ids = [entry.id for entry in comparison.entries]
    requests = [
        build_provider_request(entry.loaded, entry.loaded.coordinates, comparison.get_evaluation_time(entry))
        for entry in comparison.entries
    ]
    return {
        side: dict(zip(case_ids, fetch_provider_texts(project, build, requests), strict=True))
        for side, build in comparison.builds.items()
    }


def build_provider_request(
    loaded: LoadedCase | None, coordinates: Coordinates, at: datetime
) -> ProviderRequest:
    if loaded is None:
        return ProviderRequest(None, None, {}, coordinates, at)
    return ProviderRequest(loaded.id, next(iter(loaded.turns), None), loaded.case.metadata, coordinates, at)


def require_provider_functions(*builds: Build) -> None:
    if not any(build.config.context.providers for build in builds):
        raise UsageError(
            "--live-providers: replaygate.yaml has no `context.providers`, such as {crm: 'crm:account_text'}"
        )
