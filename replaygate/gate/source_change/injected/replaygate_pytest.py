"""A pytest plugin that logs each result immediately and can run only selected tests.

It works however pytest is started (make, a script), and its log survives a crash or a kill.
"""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

RESULTS_VARIABLE = "REPLAYGATE_RESULTS"
SELECTION_VARIABLE = "REPLAYGATE_SELECTION"
STARTED = "started"

_results_path: str | None = None
_selection: list[str] | None = None
_root = Path()

if __name__ == "replaygate_pytest":
    # Remove the variables, so that a pytest process started by the tests is not instrumented.
    _results_path = os.environ.pop(RESULTS_VARIABLE, None)
    if _selection_path := os.environ.pop(SELECTION_VARIABLE, None):
        _selection = json.loads(Path(_selection_path).read_bytes())
    os.environ["PYTEST_PLUGINS"] = os.environ.get("PYTEST_PLUGINS", "").replace(__name__, "").strip(",")


def _write_result(test: str, outcome: str, message: str = "") -> None:
    if _results_path:
        with Path(_results_path).open("a", encoding="utf-8") as file:
            file.write(json.dumps([test, outcome, message[:1000]]) + "\n")


def _log_report(report: Any) -> None:
    crash = getattr(getattr(report.longrepr, "reprcrash", None), "message", None)
    _write_result(
        report.nodeid, report.outcome, (crash or report.longreprtext[-1000:]) if report.failed else ""
    )


def pytest_load_initial_conftests(early_config: Any, args: list[str]) -> None:
    if _results_path:
        args += ["--maxfail=0", "--continue-on-collection-errors"]
    if _selection is not None and early_config.pluginmanager.hasplugin("xdist"):
        args.append("-n0")


def pytest_configure(config: Any) -> None:
    global _root
    _root = config.rootpath


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """Skip the collection of unselected files, because importing a test file can also pollute state."""
    if _selection is None or collection_path.is_dir() or collection_path.name == "__init__.py":
        return None
    files = {_root / test.partition("::")[0] for test in _selection}
    return files.isdisjoint([collection_path, *collection_path.parents]) or None


def pytest_collection_modifyitems(items: list[Any]) -> None:
    if _selection is not None:
        selected = set(_selection)
        items[:] = [item for item in items if {item.nodeid, item.nodeid.partition("::")[0]} & selected]


def pytest_collectreport(report: Any) -> None:
    if report.failed:
        _log_report(report)


def pytest_runtest_logstart(nodeid: str) -> None:
    _write_result(nodeid, STARTED)


def pytest_runtest_logreport(report: Any) -> None:
    if report.when == "call" or not report.passed:
        _log_report(report)
