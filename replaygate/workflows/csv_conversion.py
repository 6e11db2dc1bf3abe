"""Convert the rows of a CSV file to a YAML case file."""

from pathlib import Path

import msgspec

from replaygate.corpus.loader import CaseReader, list_case_paths
from replaygate.errors import UsageError
from replaygate.inputs.builds.snapshot import snapshot_tree
from replaygate.inputs.documents.yaml_text import format_yaml
from replaygate.inputs.project import Project
from replaygate.model.case import Case
from replaygate.store.atomic_write import replace_file
from replaygate.workflows.capture import get_case_path


def convert_table(project: Project, table: Path, input_column: str | None) -> tuple[str, list[Case]]:
    """Convert `table`, and return the new file's path and its cases.

    Nothing is written unless every row is valid.
    """
    build, path = snapshot_tree(project), get_case_path(table.stem)
    config = msgspec.structs.replace(build.config, csv_input=[input_column]) if input_column else build.config
    rows = CaseReader(config, lambda _: table.read_bytes()).read_files([str(table)])
    cases = [loaded_case.case for loaded_case in rows]
    if (project.root / path).exists():
        raise UsageError(f"{path} exists already; delete it, or rename the table")
    data = format_yaml(project.redactor.redact_value(msgspec.to_builtins(cases)))
    combined_reader = CaseReader(build.config, lambda name: data if name == path else build.read_file(name))
    combined_reader.read_files([*list_case_paths(build), path])  # raises for a duplicate id
    replace_file(project.root / path, data)
    return path, cases
