from typing import TypedDict

import dagster as dg

from replaygate import __version__

builds = dg.DynamicPartitionsDefinition(name="builds")
"""One partition for each candidate build, keyed by its id."""


class _AssetArguments(TypedDict):
    partitions_def: dg.DynamicPartitionsDefinition
    group_name: str
    code_version: str


PER_BUILD = _AssetArguments(partitions_def=builds, group_name="gate", code_version=__version__)
"""The `dg.asset` arguments that the gate's assets share."""
