"""The Definitions that `workspace.yaml` loads, for the project in $REPLAYGATE_PROJECT."""

import os
from pathlib import Path

from replaygate.pipelines.factory import create_definitions
from replaygate.workflows.automation.dagster_home import PROJECT_VARIABLE

defs = create_definitions(Path(os.environ.get(PROJECT_VARIABLE, ".")))
