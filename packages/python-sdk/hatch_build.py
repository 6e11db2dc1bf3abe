"""The build hook that adds the SDK's source files, which are outside this directory in the repository."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SDK_PATHS = ("replaygate/__init__.py", "replaygate/errors.py", "replaygate/py.typed", "replaygate/sdk")


class SdkSourceHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        project_root = Path(self.root)
        is_sdist = (project_root / "PKG-INFO").is_file()
        source_root = project_root if is_sdist else project_root.parents[1]
        build_data["force_include"].update({str(source_root / path): path for path in SDK_PATHS})
