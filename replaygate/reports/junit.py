"""Render JUnit XML that fails exactly when the gate does.

A blocking finding is a failure, and an incomplete finding is an error.
"""

from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from replaygate.model.report import Finding, Report
from replaygate.model.text import escape_unprintable, to_single_line
from replaygate.reports import summary

if TYPE_CHECKING:
    from replaygate.inputs.project import Project

_TAGS = {"block": "failure", "incomplete": "error"}


def render_file(report: Report, project: Project) -> bytes:
    by_case: dict[str | None, list[Finding]] = {}
    for finding in report.findings:
        by_case.setdefault(finding.case_id, []).append(finding)
    suite = Element("testsuite", name="replaygate")
    for result in report.results:
        case = _add_testcase(
            suite, f"replaygate.{result.kind}", result.case_id, by_case.pop(result.case_id, [])
        )
        if result.status == "skipped" and case.find("failure") is None and case.find("error") is None:
            case.insert(0, Element("skipped", message=to_single_line(result.reason)))
        if divergence := summary.format_divergence(result):
            SubElement(case, "system-err").text = f"first divergence: {to_single_line(divergence)}"
    if remaining_findings := [finding for findings in by_case.values() for finding in findings]:
        _add_testcase(
            suite,
            "replaygate",
            "gate",
            sorted(remaining_findings, key=lambda finding: finding.severity != "block"),
        )
    totals = {"tests": ".", "failures": "failure", "errors": "error", "skipped": "skipped"}
    suite.attrib |= {name: str(len(suite.findall(f"testcase/{tag}"))) for name, tag in totals.items()}
    suite.insert(0, properties := Element("properties"))
    SubElement(properties, "property", name="verdict", value=report.verdict)
    root = Element("testsuites", suite.attrib)
    root.append(suite)
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document


def _add_testcase(suite: Element, classname: str, name: str, findings: list[Finding]) -> Element:
    """Append a test case to `suite`. `findings` must be sorted by descending severity."""
    case = SubElement(suite, "testcase", classname=classname, name=to_single_line(name))
    text = escape_unprintable("\n".join(f"{finding.code}: {finding.message}" for finding in findings))
    if decisive_finding := next((finding for finding in findings if finding.severity in _TAGS), None):
        SubElement(
            case,
            _TAGS[decisive_finding.severity],
            type=decisive_finding.code,
            message=to_single_line(decisive_finding.message),
        ).text = text
    elif findings:
        SubElement(case, "system-out").text = text
    return case
