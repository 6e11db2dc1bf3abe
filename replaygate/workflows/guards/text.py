"""Format cases, receipts and clusters for a terminal."""

from collections.abc import Iterable

from replaygate.model.artifact import Receipt
from replaygate.model.text import format_count, to_single_line
from replaygate.workflows.guards.clusters import FailureCluster
from replaygate.workflows.guards.edit import SavedCase
from replaygate.workflows.guards.receipts import RunListing
from replaygate.workflows.guards.status import CaseStatus


def format_labelled_rows(rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"{to_single_line(label):13} {to_single_line(text)}" for label, text in rows if text)


def format_saved_case(saved: SavedCase) -> str:
    failures = format_labelled_rows(("source fails", failure.message) for failure in saved.source_failures)
    return f"{to_single_line(saved.message)}\n{failures}".rstrip()


def format_case_status(status: CaseStatus) -> str:
    verified, gate, decision = status.verified, status.last_gate, status.decision
    fix = (
        f"by {verified.run_id} against version {verified.version}: {status.verification}"
        if verified
        else "no"
    )
    last = f"{gate.outcome} in report {gate.report}" if gate else "none"
    versions = [
        (
            "version",
            f"{version.number} {version.artifact} "
            f"{'deleted' if version.artifact in status.deleted else version.cause}",
        )
        for version in status.versions
    ]
    return format_labelled_rows(
        [
            (status.case.kind, f"{status.id} in {status.path}, file version {status.file_version}"),
            *(("expects", sentence) for sentence in status.contract),
            ("reproduced", "yes" if status.reproduced else f"no: {status.not_reproduced}"),
            *(("source fails", failure.message) for failure in status.source_failures),
            ("recapture", "needed: no complete copy of its source is left" if status.needs_recapture else ""),
            ("fix verified", fix),
            ("in the gate", status.gating + (f": {decision.reason}" if decision else "")),
            ("until", str(decision.until or "") if decision else ""),
            ("last gate", last + (", for another version" if gate and not gate.current else "")),
            ("protection", status.branch_protection),
            *versions,
        ]
    )


def format_case_runs(runs: list[RunListing]) -> str:
    def format_grading(run: RunListing) -> str:
        graded = f"{run.verdict} on version {run.version}" if run.verdict else "not graded"
        return "the source" if run.is_source else graded

    rows = (
        (run.id, f"{run.at:%Y-%m-%d %H:%M}, {run.mode}, {run.place}: {format_grading(run)}") for run in runs
    )
    return format_labelled_rows(rows) or "No stored run has this case's agent and input."


def format_receipt(receipt: Receipt) -> str:
    return format_labelled_rows(
        [
            (receipt.verdict, f"{receipt.run_id} ({receipt.mode}) against {receipt.case_id}"),
            ("version", f"{receipt.version} {receipt.artifact}"),
            *(("checked", sentence) for sentence in receipt.checks),
            *(("failed", failure.message) for failure in receipt.failures),
            ("unknown", receipt.unknown or ""),
            *(("judge", f"{response.judge.id} ({response.judge.model})") for response in receipt.judges),
            *(("limit", limit) for limit in receipt.limits),
        ]
    )


def format_clusters(clusters: list[FailureCluster]) -> str:
    blocks = (
        format_labelled_rows(
            [
                (cluster.id, f"{format_count(len(cluster.traces), 'trace')}, such as {cluster.traces[0]}"),
                ("checks", ", ".join(cluster.checks)),
                ("error", cluster.error or ""),
                ("writes", ", ".join(cluster.tools) or "none"),
                ("guards", ", ".join(cluster.guards)),
            ]
        )
        for cluster in clusters
    )
    return "\n\n".join(blocks) or "No stored trace failed; --where says what else counts as a failure."
