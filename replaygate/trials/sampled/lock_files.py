"""Detect whether the baseline would run on packages that were installed for the candidate."""

from fnmatch import fnmatchcase

from replaygate.inputs.builds.build import Build
from replaygate.trials.runtime import TrialRuntime

LOCK_FILES = (
    "uv.lock", "poetry.lock", "pdm.lock", "Pipfile.lock", "pixi.lock", "conda-lock.yml", "pylock*.toml",
    "requirements*.txt", "requirements*.lock", "constraints*.txt",
    "package-lock.json", "pnpm-lock.yaml", "yarn.lock", "bun.lock",
)  # fmt: skip


def find_mismatched_lock_files(trial_runtime: TrialRuntime, baseline: Build, candidate: Build) -> list[str]:
    """Return the lock files that differ between the builds, unless they use different interpreters."""
    paths = [
        path
        for path in sorted(baseline.files.keys() | candidate.files.keys())
        if any(fnmatchcase(path.rpartition("/")[2], glob) for glob in LOCK_FILES)
        and _read_lock_lines(baseline, path) != _read_lock_lines(candidate, path)
    ]
    shares_interpreter = (
        paths
        and trial_runtime.get_interpreter(baseline).path == trial_runtime.get_interpreter(candidate).path
    )
    return paths if shares_interpreter else []


def _read_lock_lines(build: Build, path: str) -> list[bytes]:
    lines = (line.strip() for line in (build.read_file(path) or b"").splitlines())
    return [line for line in lines if line and not line.startswith(b"#")]
