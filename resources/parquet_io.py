"""Pass tables between assets as Parquet objects in the project's store."""

import dagster as dg

from replaygate.model.report import Finding
from replaygate.model.trace import Record
from replaygate.resources.project import ProjectResource, translate_errors
from replaygate.store.keys import CacheKind, ObjectKind, RecordKind, encode_key_segment
from replaygate.verdict.tables import load_table, save_table
from replaygate.workflows.automation.lineage import Lineage, StageTable


class _Pointer(Record):
    lineage: Lineage
    table: str
    version: str
    findings: list[Finding]


class ParquetIOManager(dg.ConfigurableIOManager):
    """Stores each stage's table per run and per build.

    A run reads its own tables, so two runs of one build cannot mix. If it has none, it reads the build's
    latest.
    """

    project: dg.ResourceDependency[ProjectResource]

    def handle_output(self, context: dg.OutputContext, obj: StageTable) -> None:
        with translate_errors():
            store = self.project.open_project().store
            table = save_table(store, obj.frame)
            pointer = _Pointer(lineage=obj.lineage, table=table, version=obj.version, findings=obj.findings)
            for key in _build_pointer_keys(obj.stage, context.partition_key, context.run_id):
                store.replace_record(key, pointer)
        context.add_output_metadata({"parquet": f"{store.location}/{ObjectKind.TABLES.build_key(table)}"})

    def load_input(self, context: dg.InputContext) -> StageTable:
        stage = context.asset_key.to_python_identifier()
        with translate_errors():
            store = self.project.open_project().store
            for key in _build_pointer_keys(stage, context.partition_key, context.step_context.run_id):
                if pointer := store.read_record(key, _Pointer):
                    frame = load_table(store, pointer.table)
                    return StageTable(stage, pointer.lineage, frame, pointer.version, pointer.findings)
        raise dg.Failure(f"materialize {stage} for this build first")


def _build_pointer_keys(stage: str, build: str, run_id: str) -> list[str]:
    return [
        CacheKind.ASSETS.build_key(run_id, stage),
        RecordKind.ASSETS.build_key(encode_key_segment(build), stage),
    ]
