"""The digests, besides `old` and `new`, that limit a decision to the change that it was made for."""

from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from replaygate.inputs.builds.build import Build, is_source
from replaygate.model.case import Decision
from replaygate.model.digest import compute_digest
from replaygate.model.loaded_case import LoadedCase

if TYPE_CHECKING:
    from replaygate.inputs.code.scopes import CodeIndex

_LEVELS = ("advisory", "required", "guard")


def describe_case(loaded: LoadedCase) -> dict[str, str]:
    """Return what the scenario digest of `loaded` omits: how strictly it binds, and its other inputs."""
    case = loaded.case
    return {
        "level": _LEVELS[2 if case.is_guard else int(case.required)],
        "content": compute_digest(
            [case.stubs, case.providers, case.baseline_scores, loaded.recording_digest]
        ),
    }


def covers_case(decision: Decision, loaded: LoadedCase, *, may_be_renamed: bool) -> bool:
    """Return whether `decision` is about `loaded`, whose scenario digest is `decision.old`.

    It is not about another case with that digest, or about one that has become stricter since.
    """
    if not decision.before:
        return decision.case == loaded.id
    current = describe_case(loaded)
    if decision.before.get("level") not in _LEVELS[_LEVELS.index(current["level"]) :]:
        return False
    has_same_content = decision.before.get("content") == current["content"]
    if decision.case == loaded.id:
        return has_same_content or decision.action != "bless"
    return has_same_content and may_be_renamed


def is_blessed_version(decision: Decision, loaded: LoadedCase) -> bool:
    """Return whether `loaded`, whose scenario digest is `decision.new`, has not been edited since."""
    return loaded.recording_digest == decision.recording and decision.after in ({}, describe_case(loaded))


def describe_setting_code(build: Build, setting: str, *, is_candidate: bool) -> dict[str, str]:
    """Return the digests of the source code that belongs to `setting` in `build`.

    The body of a tool counts only in the candidate, and only if the tool may really run.
    """
    kind, _, name = setting.partition(":")
    if kind == "scorer":
        return {"code": compute_scorer_digest(build, build.config.scorers.get(name))}
    if kind != "tool":
        return {}
    from replaygate.inputs.code.tool_code import ToolCode

    tool = ToolCode(_create_index(build), name)
    digests = {"declaration": tool.compute_declaration_digest()}
    return digests | {"code": tool.compute_unserved_digest()} if is_candidate else digests


def compute_scorer_digest(build: Build, reference: str | None) -> str:
    """Return the digest of the code that the scorer `reference` reaches in `build`."""
    from replaygate.inputs.code.reachability import ReachableCode, find_definitions

    index = _create_index(build)
    code = ReachableCode(index, find_definitions(index, reference) if reference else [])
    return compute_digest(sorted(code.compute_digests().values()))


def covers_setting_code(decision: Decision, baseline: Build, candidate: Build) -> bool:
    """Return whether the code of `decision.setting` changes as it did when `decision` was made.

    A decision without code digests covers only a change to that setting in the configuration file.
    """
    setting = decision.setting or ""
    if decision.after:
        return decision.before == describe_setting_code(
            baseline, setting, is_candidate=False
        ) and decision.after == describe_setting_code(candidate, setting, is_candidate=True)
    kind, _, name = setting.partition(":")
    if kind not in ("tool", "scorer"):
        return True
    if kind == "tool" and _collect_globs(baseline, name) != _collect_globs(candidate, name):
        return False
    reconfigured = Build(
        {path: file for path, file in baseline.files.items() if is_source(path)}
        | {path: file for path, file in candidate.files.items() if not is_source(path)}
    )
    return describe_setting_code(reconfigured, setting, is_candidate=True) == describe_setting_code(
        candidate, setting, is_candidate=True
    )


def _collect_globs(build: Build, name: str) -> dict[str, object]:
    """Return the other entries under `tools` that match the tool `name`."""
    return {key: rule for key, rule in build.config.tools.items() if key != name and fnmatchcase(name, key)}


def _create_index(build: Build) -> CodeIndex:
    from replaygate.inputs.code.scopes import CodeIndex

    return CodeIndex(build)
