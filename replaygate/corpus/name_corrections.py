"""Recognise a candidate's case that only corrects misspelled tool or parameter names of a baseline's case.

A check on a name that does not exist constrains nothing, so replacing it needs no decision.
"""

import re
from typing import Any

import msgspec

from replaygate.corpus.tool_names import PATH_PARAMETER, is_near_miss, iter_tool_references
from replaygate.inputs.builds.build import Build, is_source
from replaygate.model.loaded_case import LoadedCase


def is_name_correction(original: LoadedCase, edited: LoadedCase, baseline: Build) -> bool:
    """Return whether `edited` is `original` with undefined names replaced by similar defined ones.

    Only `baseline` decides which names are defined, so a candidate cannot rename a tool out of its guard.
    """
    before, after = original.case.expect.tools, edited.case.expect.tools
    if not (before and after) or _extract_other_fields(original) != _extract_other_fields(edited):
        return False
    old_references, new_references = list(iter_tool_references(before)), list(iter_tool_references(after))
    if len(old_references) != len(new_references):
        return False
    renames = {
        (old.parameter or old.tool, new.parameter or new.tool, old.parameter is not None)
        for old, new in zip(old_references, new_references, strict=True)
        if (old.parameter or old.tool) != (new.parameter or new.tool)
    }
    return bool(renames) and all(
        is_near_miss(old_name, new_name)
        and is_name_defined(baseline, new_name, is_parameter=is_parameter)
        and not is_name_defined(baseline, old_name, is_parameter=is_parameter)
        for old_name, new_name, is_parameter in renames
    )


def is_name_defined(build: Build, name: str, *, is_parameter: bool = False, in_config: bool = True) -> bool:
    """Return whether `name` is in the configuration of `build`, or a literal or identifier in its files.

    This is a text search of the source and the recordings, which needs no running agent. The
    configuration is ignored unless `in_config`.
    """
    absent_names = [
        absent.rpartition(".")[2] if is_parameter else absent for absent in build.config.absent_tools
    ]
    if in_config and name in (*build.config.tools, *absent_names):
        return True
    encoded_name = name.encode()
    identifier = rb"\b%s\s*[:=,)}]" if is_parameter else rb"\b%s\s*[(=]"
    pattern = re.compile((rb"[\"'`/]%s[\"'`]|" + identifier) % ((re.escape(encoded_name),) * 2))
    return any(
        encoded_name in file.data and pattern.search(file.data)
        for path, file in build.files.items()
        if (is_source(path) and not path.endswith((".md", ".txt"))) or path.endswith(".recording.json")
    )


def _extract_other_fields(loaded: LoadedCase) -> list[Any]:
    """Return the obligation of `loaded` without its tool and parameter names."""
    case = loaded.case
    expect = msgspec.to_builtins(case.expect)
    tools = expect["tools"]
    tools |= {field: len(tools[field]) for field in ("required", "forbidden", "sequence") if field in tools}
    tools["calls"] = list(tools.get("calls", {}).values())
    tools["args"] = [
        rule | {"tool": None, "path": PATH_PARAMETER.sub("", rule["path"], count=1)}
        for rule in tools.get("args", ())
    ]
    scenario = [loaded.turns, loaded.coordinates, case.at, case.baseline_scores, loaded.recording_digest]
    return [case.kind, case.status, expect, scenario]
