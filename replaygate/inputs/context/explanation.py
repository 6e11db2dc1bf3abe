"""Convert a resolution to an `Explanation` record, and diff two such records."""

from datetime import datetime

from replaygate.inputs.context.diff import diff_mappings
from replaygate.inputs.context.resolver import Resolution, Selection, estimate_tokens
from replaygate.model.context_report import Change, Explanation, MaterialState


def explain_resolution(context: Resolution, at: datetime) -> Explanation:
    return Explanation(
        coordinates=context.coordinates,
        at=at,
        tokens=context.tokens,
        budget=context.budget,
        materials=[_to_material_state(selection) for selection in context.selections],
    )


def diff_materials(before: Explanation, after: Explanation) -> list[Change]:
    """Return a change for each material whose state or revision differs."""

    def describe_states(explanation: Explanation) -> dict[str, str]:
        return {
            f"{item.material} (layer {item.layer}, {item.path})": f"{item.state} at {item.revision}"
            for item in explanation.materials
        }

    return diff_mappings(describe_states(before), describe_states(after))


def _to_material_state(selection: Selection) -> MaterialState:
    material = selection.material
    return MaterialState(
        material.id,
        material.layer.name,
        material.path,
        material.revision or None,
        selection.state,
        selection.reason,
        selection.rendered,
        estimate_tokens(len(material.body)),
    )
