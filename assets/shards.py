"""`replays` on Celery workers: shards fill the trial cache, then the regular stage reads it."""

import dagster as dg

from replaygate.assets import gate
from replaygate.assets.partitions import PER_BUILD
from replaygate.resources.project import ProjectResource, translate_errors
from replaygate.workflows.automation.lineage import StageTable
from replaygate.workflows.automation.shards import Shard, collect_shards, run_shard


def create_sharded_replays(shard_count: int) -> dg.AssetsDefinition:
    def create_shard_op(number: int) -> dg.OpDefinition:
        @dg.op(name=f"shard_{number}", out=dg.Out(dg.Nothing))
        def shard(context: dg.OpExecutionContext, project: ProjectResource, eval_corpus: StageTable) -> None:
            with translate_errors():
                run_shard(project.get_stage_runner(eval_corpus), Shard(context.run_id, number, shard_count))

        return shard

    @dg.op(ins={"shards": dg.In(dg.Nothing)})
    def collect(
        context: dg.OpExecutionContext, project: ProjectResource, eval_corpus: StageTable
    ) -> dg.Output[StageTable]:
        with translate_errors():
            return gate.build_replays_output(
                collect_shards(
                    project.get_stage_runner(eval_corpus), eval_corpus, context.run_id, shard_count
                )
            )

    @dg.graph_asset(**PER_BUILD, kinds={*gate.TABLE_KINDS, "celery"}, description=gate.replays.op.description)
    def replays(eval_corpus: StageTable) -> StageTable:
        shards = [create_shard_op(number)(eval_corpus) for number in range(shard_count)]
        return collect(eval_corpus, shards=shards)  # type: ignore[no-any-return]

    return replays
