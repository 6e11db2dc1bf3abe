"""A trace format or span convention that is added to its table is imported, with no other edit."""

import pytest
from support.package_copy import PackageCopy

MODULE = """
from replaygate.inputs.traces.documents import Document
from replaygate.inputs.traces.envelopes.parts import Part
from replaygate.inputs.traces.span import Span
from replaygate.model.trace import Trace, Turn

def is_text_log(file):
    return file.peek().startswith(b"ACME ")

def read_text_log(file):
    for number, line in enumerate(file, 1):
        yield Document(f"line {number}", {"acme_pair": line.decode().split()[1:]})

def parse_pair(record):
    question, answer = record["acme_pair"]
    return Trace(turns=[Turn(input=question, output=answer)], steps=[])

def iter_parts(record):
    yield Part("", record["acme_span"], lambda fields: Span(trace_id="t", id="s", attributes=fields))

def read_span_fields(span, span_fields):
    span_fields.set_defaults(kind="model")
    span_fields.add_inputs([{"role": "user", "content": span.attributes["acme.question"]}])
    span_fields.add_outputs([{"role": "assistant", "content": span.attributes["acme.answer"]}])
"""
FORMAT_ROWS = """
    FileFormat("Acme text", acme.is_text_log, acme.read_text_log),
    ConversationFormat("Acme pairs", lambda record: "acme_pair" in record, acme.parse_pair),
    SpanFormat("Acme spans", lambda record: "acme_span" in record, acme.iter_parts),
"""
CONVENTION_ROW = 'SpanConvention("Acme attributes", ("acme",), acme.read_span_fields),'


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    package = PackageCopy(tmp_path_factory.mktemp("package"))
    source = package.source.write_files({"inputs/traces/acme.py": MODULE})
    for name, table, rows in (
        ("inputs/traces/formats.py", "\nTRACE_FORMATS", FORMAT_ROWS),
        ("inputs/traces/conventions/__init__.py", "\nCONVENTIONS", CONVENTION_ROW),
    ):
        source.edit_file(name, table, "\nfrom replaygate.inputs.traces import acme" + table)
        source.edit_file(name, " = (\n", " = (\n" + rows)
    return package


@pytest.mark.slow
@pytest.mark.parametrize(
    "content",
    [
        b"ACME Ping? Pong!\n",
        b'{"acme_pair": ["Ping?", "Pong!"]}',
        b'{"data": [{"acme_span": {"acme.question": "Ping?", "acme.answer": "Pong!"}}]}',
    ],
    ids=["file", "conversation", "span"],
)
def test_a_new_format_is_imported(package, project, content):
    project.write_agent("").write_files({"export": content})
    assert "No trace was recognised" in project.run_expecting_error("import", "export")
    (trace,) = package.run_cli(project, "import", "--json", "export").json["traces"]
    output = project.run_ok("traces", "show", trace["id"]).out
    assert "Ping?" in output
    assert "Pong!" in output


def test_errors_list_the_new_formats_and_convention(package, project):
    project.write_agent("").write_json("unknown.json", {"a": 1})
    project.write_json("span.json", {"acme_span": {"http.method": "GET"}})
    errors = package.run_cli(project, "import", "unknown.json", "span.json", exit_code=2).err
    assert "the known formats are Acme text, Acme pairs, Acme spans, replaygate's own traces" in errors
    assert "one of: Acme attributes, the Vercel AI SDK" in errors
