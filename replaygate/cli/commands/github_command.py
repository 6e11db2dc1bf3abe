import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from replaygate.cli.options import json_option, print_result
from replaygate.errors import UsageError

if TYPE_CHECKING:
    from replaygate.reports.github import PullRequest


@click.command("github")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--pull-request", type=click.IntRange(min=1), help="Comment on this one, with $GITHUB_TOKEN.")
@click.option("--name", default="", help="Distinguishes the comments of several gates.")
@json_option
def command(file: Path, pull_request: int | None, name: str, as_json: bool) -> None:
    """Show a report in a GitHub workflow. FILE contains the output of `run --json`."""
    from replaygate.reports import github

    statuses = {"summary": "skipped", "comment": "skipped"}
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(summary).open("ab") as output:
            output.write(_render_report_file(file, github.MAX_SUMMARY_BYTES - output.tell()).encode())
        statuses["summary"] = "written"
    if pull_request:
        tag = github.build_comment_tag(name)
        try:
            statuses["comment"] = _create_pull_request_client(pull_request).upsert_comment(
                tag, _render_report_file(file, github.MAX_COMMENT_BYTES - len(tag))
            )
        except github.GitHubPermissionError:
            statuses["comment"] = "not permitted: it needs `pull-requests: write`, which a fork's run lacks"
    print_result(as_json, statuses, f"summary {statuses['summary']}; comment {statuses['comment']}")


def _render_report_file(file: Path, max_bytes: int) -> str:
    """Render `file` as Markdown, or its error: a run without a report must still replace the last verdict."""
    import msgspec

    from replaygate.model.report import Report
    from replaygate.model.text import escape_markdown
    from replaygate.reports.github import render_markdown_within, truncate_to_bytes

    data = file.read_text("utf-8-sig", "replace")
    try:
        document = msgspec.json.decode(data, type=dict[str, object])
        if "error" not in document:
            return render_markdown_within(msgspec.convert(document, Report), max_bytes)
        problem = str(document["error"])
    except msgspec.DecodeError as error:
        problem = f"{file.name} is not a report: {error}"
    return truncate_to_bytes(f"## replaygate: no verdict\n\n{escape_markdown(problem)}\n", max_bytes)


def _create_pull_request_client(number: int) -> PullRequest:
    from replaygate.reports.github import PullRequest

    names = ("GITHUB_API_URL", "GITHUB_REPOSITORY", "GITHUB_TOKEN")
    api, repository, token = values = [os.environ.get(name, "").strip() for name in names]
    if unset := [name for name, value in zip(names, values, strict=True) if not value]:
        raise UsageError(f"a comment needs {', '.join(unset)} in the environment")
    return PullRequest(api, repository, number, token)
