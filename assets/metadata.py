"""The asset metadata that the Dagster UI displays."""

import warnings
from collections.abc import Sequence
from typing import Any

import dagster as dg
import polars as pl

from replaygate.model.report import Report
from replaygate.model.text import to_single_line
from replaygate.reports.markdown import format_table, render_markdown
from replaygate.reports.summary import format_counts
from replaygate.reports.urls import build_page_path, get_workspace_url
from replaygate.sdk.values import to_text
from replaygate.workflows.automation.lineage import StageTable
from replaygate.workflows.automation.trends import compute_trend_metrics

PREVIEW_ROWS = 20
_MAX_CELL_LENGTH = 200


def build_table_output(
    result: StageTable, preview: pl.DataFrame, **extra_metadata: Any
) -> dg.Output[StageTable]:
    columns = [dg.TableColumn(name, str(kind)) for name, kind in result.frame.schema.items()]
    table_metadata = {
        "dagster/row_count": result.frame.height,
        "dagster/column_schema": dg.TableSchema(columns),
        "preview": build_markdown_table(preview.columns, preview.head(PREVIEW_ROWS).rows()),
    }
    return build_versioned_output(result, extra_metadata | table_metadata)


def build_versioned_output(result: StageTable, metadata: dict[str, Any]) -> dg.Output[StageTable]:
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        return dg.Output(result, metadata=metadata, data_version=dg.DataVersion(result.version))


def build_markdown_table(headings: list[str], rows: Sequence[Sequence[object]]) -> dg.MarkdownMetadataValue:
    cells = [["" if cell is None else to_text(cell)[:_MAX_CELL_LENGTH] for cell in row] for row in rows]
    return dg.MetadataValue.md("\n".join(format_table(headings, cells, PREVIEW_ROWS)) or "No rows.")


def format_value_counts(column: pl.Series) -> str:
    counts = column.drop_nulls().value_counts(sort=True).iter_rows()
    return ", ".join(f"{count:,} {value}" for value, count in counts) or "none"


def build_report_metadata(report: Report, summary: StageTable, trials: StageTable) -> dict[str, Any]:
    """Return the report asset's metadata, whose numeric values Dagster plots.

    The verdict is first, because the asset is displayed as successful even when its check fails.
    """
    report_id = summary.frame["report"][0]
    return {
        **_build_verdict_metadata(report),
        "purpose": summary.lineage.spec.purpose,
        "reproduce": report.reproduce,
        "report_id": report_id,
        "workspace": dg.MetadataValue.url(get_workspace_url() + build_page_path("reports", report_id)),
        "regressed": report.regressed,
        "skipped": report.skipped,
        **compute_trend_metrics(trials.frame),
    }


def _build_verdict_metadata(report: Report) -> dict[str, Any]:
    top_finding = next((finding for finding in report.findings if finding.severity != "info"), None)
    reason = top_finding and to_single_line(
        ": ".join(filter(None, (top_finding.code, top_finding.case_id, top_finding.message)))
    )
    # Dagster draws tables with no gap between them.
    markdown = render_markdown(report, limit=50).replace("|\n\n", "|\n\n&nbsp;\n\n")
    return {
        "verdict": report.verdict,
        "cases": format_counts(report),
        **({"why": reason[: 2 * _MAX_CELL_LENGTH]} if reason else {}),
        "report": dg.MetadataValue.md(markdown),
    }
