"""A copy of the replaygate package, to which a test adds modules and table rows as a contributor would."""

import shutil

from replaygate.trials.interpreter import PACKAGE
from support.project import ProjectFixture


class PackageCopy:
    def __init__(self, directory):
        self.source = ProjectFixture(shutil.copytree(PACKAGE, directory / "replaygate"))
        self._environment = {"PYTHONPATH": str(directory)}

    def run_cli(self, project, *arguments, exit_code=0, **variables):
        """Run the copy's CLI in `project` with the environment `variables`, and check its exit code."""
        result = project.run_subprocess(*arguments, env=self._environment | variables)
        assert result.code == exit_code, result
        return result
