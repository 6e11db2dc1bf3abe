"""Poll and debounce the project's rule files, which people and learning agents write in several steps."""

import re
from contextlib import suppress

from msgspec.structs import replace

from replaygate.errors import StoreError, UsageError
from replaygate.gate.plan import create_build
from replaygate.inputs.builds.build import Build, File
from replaygate.inputs.context.materials import list_layer_paths
from replaygate.inputs.project import Project
from replaygate.model.config import Layer
from replaygate.model.trace import Record
from replaygate.workflows.automation.gate_requests import RULES_CHANGED_EVENT


class RulePollState(Record):
    seen: str = ""
    """The digest of the rule files at the last poll."""
    since: float = 0
    built: str = ""
    """The digest of the rule files when a build was last created from them."""
    problem: str = ""
    """The error that prevented a build from the files with digest `seen`."""


def poll_rules(project: Project, state: RulePollState, now: float, settle_s: float) -> RulePollState:
    """Create a build from changed rules once they are identical in two polls `settle_s` apart."""
    rules = read_rule_files(project)
    if not (rules.files or state.seen):
        return state  # no rule files ever existed, as in a deployment with only replaygate.yaml
    rules_digest = rules.id
    if rules_digest != state.seen:
        return RulePollState(seen=rules_digest, since=now, built=state.built)
    if rules_digest == state.built or now - state.since < settle_s:
        return state
    try:
        build = create_build(project)
    except StoreError:
        raise
    except UsageError as error:
        # The error may be in a file other than a rule file, so the build is retried.
        return replace(state, since=now, problem=str(error))
    # The build may already exist, as when a rule is reverted, and then registration writes no journal entry.
    project.store.append_journal_entry(RULES_CHANGED_EVENT, build=build.id)
    return RulePollState(seen=rules_digest, since=now, built=rules_digest)


def get_rule_layers(project: Project) -> list[Layer]:
    return [layer for layer in project.config.context.layers if layer.rules]


def read_rule_files(project: Project) -> Build:
    """Read only the rule files of the working tree, which is far cheaper than a snapshot."""
    files = {}
    for layer in get_rule_layers(project):
        for glob in [layer.files] if isinstance(layer.files, str) else layer.files or ():
            # pathlib accepts `**` only as an entire path component.
            for path in project.root.glob(re.sub(r"[^/]*\*\*(?!/).*", "**/*", glob)):
                with suppress(OSError):  # a directory, or deleted since the listing
                    files[path.relative_to(project.root).as_posix()] = File(path.read_bytes())
    matched_files = Build(files)
    return Build(
        {
            path: files[path]
            for layer in get_rule_layers(project)
            for path in list_layer_paths(matched_files, layer)
        }
    )
