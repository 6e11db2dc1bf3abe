"""Report tool and parameter names in the candidate's cases and configuration that match nothing."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from replaygate.corpus.comparison import Comparison
from replaygate.corpus.merge import CorpusEntry
from replaygate.corpus.name_corrections import is_name_defined
from replaygate.corpus.tool_names import (
    KnownTools,
    NameProblem,
    ToolReference,
    describe_unknown_name,
    find_similar_name,
    iter_tool_references,
)
from replaygate.inputs.builds.build import Build
from replaygate.model.config import is_glob
from replaygate.model.digest import encode_canonical_json
from replaygate.model.finding_codes import FindingCode
from replaygate.model.report import Finding
from replaygate.verdict.tool_inventory import ToolInventory, get_case_severity


def collect_tool_name_findings(
    comparison: Comparison, inventory: ToolInventory, called_tools: set[str]
) -> Iterator[Finding]:
    """Yield one finding per unknown name. `called_tools` are the tools that the candidate's trials called."""
    known = KnownTools(comparison.candidate.config.absent_tools)
    for name in (
        *called_tools,
        *inventory.source_declarations,
        *_list_observable_functions(comparison, inventory),
    ):
        known.add_tool(name)
    for side, metadata in inventory.metadata.items():
        for name, tool in metadata.tools.items():
            # A command's metadata repeats its configuration, which is no evidence for the names in it.
            if not comparison.builds[side].config.agent.command:
                known.add_tool(name, tool.parameters, is_signature=True)
    for entry in comparison.corpus.entries:
        if entry.loaded.recording:
            known.add_trace(entry.loaded.recording.trace)
    for problem in _check_configuration(comparison, known):
        yield _build_finding(problem, "replaygate.yaml", [], comparison.candidate)
    for name in comparison.candidate.config.tools:
        if not is_glob(name):
            known.add_tool(name)
    for problem, entries in _check_cases(comparison, known).items():
        suffix = f" (and {len(entries) - 1} more cases)" if len(entries) > 1 else ""
        yield _build_finding(problem, entries[0].loaded.path + suffix, entries, comparison.candidate)


def _list_observable_functions(comparison: Comparison, inventory: ToolInventory) -> list[str]:
    """Return the names of the monitored functions, except those that a served tool of another name hides."""
    rules, metadata = comparison.candidate.config.build_tool_rules(), inventory.metadata.get("candidate")
    served_names = {
        tool.function: name
        for name, tool in (metadata.tools.items() if metadata else ())
        if rules.resolve_rule(name, tool.effect).effect != "none"
    }
    functions = inventory.monitored_functions.items()
    return [name for reference, name in functions if served_names.get(reference, name) == name]


def _check_cases(comparison: Comparison, known: KnownTools) -> dict[NameProblem, list[CorpusEntry]]:
    """Return the selected entries by problem. Only definitions that the candidate can edit are checked."""
    candidate_cases = {(loaded.id, loaded.scenario): loaded for loaded in comparison.candidate_cases}
    entries_by_problem: dict[NameProblem, list[CorpusEntry]] = {}
    problems_by_key: dict[bytes, list[NameProblem]] = {}
    for entry in comparison.entries:
        loaded = candidate_cases.get((entry.loaded.id, entry.loaded.scenario))
        if loaded is None and entry.origin not in ("both", "suite"):
            continue
        case = (loaded or entry.loaded).case
        # Large corpora repeat a few expectations.
        if (key := encode_canonical_json((case.expect.tools, case.stubs))) not in problems_by_key:
            problems = map(known.find_problem, iter_tool_references(case.expect.tools, case.stubs))
            problems_by_key[key] = list(dict.fromkeys(filter(None, problems)))
        for problem in problems_by_key[key]:
            entries_by_problem.setdefault(problem, []).append(entry)
    return entries_by_problem


def _check_configuration(comparison: Comparison, known: KnownTools) -> Iterator[NameProblem]:
    config = comparison.candidate.config
    # A tool that has its own entry is not what another key misspells.
    unconfigured_tools = known.parameters.keys() - config.tools.keys()
    for key, tool in config.tools.items():
        if known.list_matching_tools(key):
            references = (ToolReference(f"tools.{key}.ignore_args", key, name) for name in tool.ignore_args)
            yield from filter(None, map(known.find_problem, references))
        elif key not in config.absent_tools:
            suggestion = (_find_glob_near_miss if is_glob(key) else find_similar_name)(
                key, unconfigured_tools
            )
            # Nothing lists the tools of a command, so a name in its source may be one that no case calls.
            if not (config.agent.command and is_name_defined(comparison.candidate, key, in_config=False)):
                yield describe_unknown_name(f"tools.{key} matches no known tool", key, suggestion)


def _find_glob_near_miss(pattern: str, names: set[str]) -> str | None:
    """Return a name that `pattern` would match without letter case, separators or a namespace prefix."""
    separators = str.maketrans("", "", "_- ")
    normalized_pattern = pattern.lower().translate(separators)
    return next(
        (
            name
            for name in sorted(names)
            for spelling in (name, name.rpartition("__")[2], name.rpartition(".")[2])
            if fnmatchcase(spelling.lower().translate(separators), normalized_pattern)
        ),
        None,
    )


def _find_defining_file(build: Build, name: str) -> str | None:
    from replaygate.inputs.code.callables import find_callable_path

    return None if build.config.agent.command else find_callable_path(build, name)


def _build_finding(problem: NameProblem, location: str, entries: list[CorpusEntry], build: Build) -> Finding:
    message, case_id = f"{location}: {problem.message}", entries[0].id if entries else None
    is_advisory = entries and all(get_case_severity(entry) == "warn" for entry in entries)
    if entries and (name := problem.unknown_name) and (path := _find_defining_file(build, name)):
        message = (
            f"{location}: {name} is defined in {path}, but replay cannot observe it. Replace the function "
            f"with `replaygate.tool(FUNCTION, name={name!r})`, or use the name that it is declared under. "
            "If that definition is not the tool, add "
            f"`absent_tools: [{name}]` to replaygate.yaml"
        )
        return Finding(FindingCode.TOOL_NOT_SEEN, "warn" if is_advisory else "incomplete", message, case_id)
    if not problem.is_near_miss:
        return Finding(FindingCode.UNKNOWN_TOOL, "warn", message, case_id)
    return Finding(
        FindingCode.TOOL_NAME_MISSPELLED, "warn" if is_advisory else "incomplete", message, case_id
    )
