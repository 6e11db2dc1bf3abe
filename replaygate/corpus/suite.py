"""A case file from outside the builds, for an exploratory run."""

from pathlib import Path

from replaygate.corpus.loader import RECORDING_SUFFIX, CaseReader
from replaygate.errors import UsageError
from replaygate.inputs.builds.build import Build, File
from replaygate.model.config import Config
from replaygate.model.loaded_case import LoadedCase

_SUITE_DIRECTORY = "suite/"


def snapshot_suite(path: Path, config: Config) -> Build:
    """Return the suite file at `path` and its recordings as a storable `Build`."""
    files: dict[str, File] = {}

    def read_file(name: str) -> bytes | None:
        source = path.parent / name.removeprefix(_SUITE_DIRECTORY)
        if not (name.startswith(_SUITE_DIRECTORY) and source.is_file()):
            return None
        files[name] = File(source.read_bytes())
        return files[name].data

    if not path.is_file():
        raise UsageError(f"--suite: there is no file {path}")
    if not CaseReader(config, read_file).read_files([_SUITE_DIRECTORY + path.name]):
        raise UsageError(f"--suite: {path} contains no case")
    return Build(files)


def load_suite_cases(suite: Build, config: Config) -> list[LoadedCase]:
    paths = [path for path in suite.files if not path.endswith(RECORDING_SUFFIX)]
    return CaseReader(config, suite.read_file).read_files(paths)
