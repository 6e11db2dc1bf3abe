"""Report output shared by every command that creates or loads a report."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from replaygate.cli.options import EXIT_CODES, json_option, print_json

if TYPE_CHECKING:
    from replaygate.inputs.project import Project
    from replaygate.model.report import Report


class ReportFormat(NamedTuple):
    """A file format. Its module is imported on first use, so that `--help` loads no renderer."""

    help_text: str
    module_name: str
    """A module that defines `render_file(report, project) -> bytes`."""
    accepts_cases: bool = False
    """Whether `render_file` also takes `cases`, the ids or globs to list first."""

    def render(self, report: Report, project: Project, cases: tuple[str, ...] = ()) -> bytes:
        render_file: Callable[..., bytes] = import_module(self.module_name).render_file
        return render_file(report, project, cases) if self.accepts_cases else render_file(report, project)


# Each key is also the name of an option: `--junit FILE`.
REPORT_FORMATS: dict[str, ReportFormat] = {
    "junit": ReportFormat("Also write the report as JUnit XML.", "replaygate.reports.junit"),
    "markdown": ReportFormat("Also write the report as Markdown.", "replaygate.reports.markdown"),
    "csv": ReportFormat("Also write the cases as CSV.", "replaygate.reports.csv"),
    "html": ReportFormat(
        "Also write the report as one HTML file.", "replaygate.reports.html.page", accepts_cases=True
    ),
}


def add_report_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add the options that `show_report` accepts: `--json`, and one for each of `REPORT_FORMATS`."""
    file_type = click.Path(dir_okay=False, path_type=Path)
    for name, report_format in REPORT_FORMATS.items():
        command = click.option(f"--{name}", type=file_type, help=report_format.help_text)(command)
    return json_option(command)


def pop_output_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Remove the options of `add_report_options` from `arguments`, and return them."""
    return {name: arguments.pop(name) for name in ("as_json", *REPORT_FORMATS)}


def show_report(
    report: Report, *, as_json: bool, cases: tuple[str, ...] = (), **output_paths: Path | None
) -> int:
    """Print `report`, write it to `output_paths` by format name, and return its verdict's exit code."""
    if any(output_paths.values()):
        from replaygate.inputs.project import Project
        from replaygate.store.atomic_write import replace_file

        project = Project.open(click.get_current_context().params.get("root", Path()), required=False)
        for name, report_format in REPORT_FORMATS.items():
            if path := output_paths.get(name):
                replace_file(path, report_format.render(report, project, cases))
    if as_json:
        print_json(report)
    else:
        from replaygate.reports.terminal import render_terminal

        click.echo(render_terminal(report))
    return EXIT_CODES[report.verdict]
