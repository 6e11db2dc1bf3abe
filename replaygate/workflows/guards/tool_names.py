"""Check the tool and parameter names of a contract before it is saved."""

from replaygate.corpus.name_corrections import is_name_defined
from replaygate.corpus.tool_names import KnownTools, iter_tool_references
from replaygate.errors import UsageError
from replaygate.model.case import Expect
from replaygate.model.config import is_glob
from replaygate.model.trace import Trace
from replaygate.trials.named_tools import collect_source_declarations
from replaygate.workflows.guards.repository import CaseRepository


def check_tool_names(repository: CaseRepository, expect: Expect, source: Trace | None) -> str:
    """Raise `UsageError` for a misspelled name in `expect`, and return warnings about other unknown names.

    The result is a message suffix. The agent is not loaded, so any name that its source defines is accepted.
    """
    if not expect.tools:
        return ""
    known = KnownTools(repository.config.absent_tools)
    for name in (*repository.config.tools, *collect_source_declarations(repository.build)):
        if not is_glob(name):
            known.add_tool(name)
    for trace in (source, *(loaded.recording.trace for loaded in repository.cases if loaded.recording)):
        if trace:
            known.add_trace(trace)
    warnings = []
    for reference in iter_tool_references(expect.tools):
        problem = known.find_problem(reference)
        name, is_parameter = reference.parameter or reference.tool, reference.parameter is not None
        if problem is None or is_name_defined(repository.build, name, is_parameter=is_parameter):
            continue
        if problem.is_near_miss:
            raise UsageError(problem.message)
        warnings.append(f" Warning: {problem.message}.")
    return "".join(dict.fromkeys(warnings))
