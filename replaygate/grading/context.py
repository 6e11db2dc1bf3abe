"""Check `expect.context` and the context invariants of every case, without running the agent."""

from collections.abc import Iterator

from replaygate.inputs.context.resolver import Resolution, Selection
from replaygate.model.case import Case
from replaygate.model.context_report import CONTEXT_BUDGET_CHECK
from replaygate.model.trial import Failure

MISSING = "context.required"
FORBIDDEN = "context.forbidden"
STALE = "context.stale"
NO_COORDINATE = "context.coordinate"
_NO_ENVIRONMENT_MESSAGE = "it came from a trace and names no `environment`, so its context is unknown"


class CoordinateFailure(Failure, gc=False):
    """A failure caused by a coordinate that the case lacks. It is encoded as a plain `Failure`."""


def check_context(case: Case, context: Resolution) -> Iterator[Failure]:
    if case.source and case.environment is None:
        yield CoordinateFailure(NO_COORDINATE, _NO_ENVIRONMENT_MESSAGE)
    for layer in context.empty_required_layers:
        yield _build_empty_layer_failure(layer.name, context)
    if stale := context.rendered & context.expired:
        for selection in context.list_selections(stale):
            yield _build_failure(
                f"{STALE}:{selection.material.id}", _describe_missing_material(selection), selection
            )
    if context.budget and context.tokens > context.budget:
        message = (
            f"the required layers take about {context.tokens} tokens, over the budget of {context.budget}"
        )
        yield Failure(f"{CONTEXT_BUDGET_CHECK}:layers", message)
    if expect := case.expect.context:
        yield from _check_required(expect.require, context)
        yield from _check_forbidden(expect.forbid, context)
        if expect.max_tokens and context.tokens > expect.max_tokens:
            message = f"the context takes about {context.tokens} tokens, expected at most {expect.max_tokens}"
            yield Failure(f"{CONTEXT_BUDGET_CHECK}:case", message)


def _check_required(names: list[str], context: Resolution) -> Iterator[Failure]:
    for name in names:
        if context.has_rendered_text(name):
            continue
        if not (versions := context.index.by_name.get(name, 0)):
            yield Failure(f"{MISSING}:{name}", f"{name} is required, but no layer has it")
            continue
        selection = max(
            context.list_selections(versions),
            key=lambda version: (version.rendered, version.state != "excluded"),
        )
        if selection.rendered:
            yield Failure(f"{MISSING}:{name}", f"{_format_material(selection)} is required, but it is empty")
        elif selection.material.layer not in context.missing_providers:
            yield _build_failure(
                f"{STALE if selection.state == 'stale' else MISSING}:{name}",
                _describe_missing_material(selection),
                selection,
            )


def _check_forbidden(names: list[str], context: Resolution) -> Iterator[Failure]:
    for name in names:
        if leaked := context.select_rendered(name):
            selection = context.list_selections(leaked)[0]
            violation = "is forbidden" if selection.material.id == name else f"is the forbidden {name}"
            reason = "it is in a required layer" if selection.state == "stale" else selection.reason
            yield _build_failure(
                f"{FORBIDDEN}:{name}", f"{_format_material(selection)} {violation}, but {reason}", selection
            )


def _build_failure(check: str, message: str, selection: Selection | None) -> Failure:
    """Return the failure that `selection` explains, as a `CoordinateFailure` if it lacks a coordinate."""
    lacks_coordinate = selection and selection.state == "unknown" and not selection.material.layer.provider
    return (CoordinateFailure if lacks_coordinate else Failure)(check, message)


def _build_empty_layer_failure(name: str, context: Resolution) -> Failure:
    unknown = context.list_selections(context.unknown & context.index.by_layer[name])
    reason = f": {_format_material(unknown[0])} is left out because {unknown[0].reason}" if unknown else ""
    message = f"the required layer {name} gives no text{reason}"
    return _build_failure(f"{MISSING}:layer {name}", message, unknown[0] if unknown else None)


def _describe_missing_material(selection: Selection) -> str:
    return f"{_format_material(selection)} is required, but {selection.reason}"


def _format_material(selection: Selection) -> str:
    material = selection.material
    return f"{material.id} (layer {material.layer.name}, {material.path}, revision {material.revision})"
