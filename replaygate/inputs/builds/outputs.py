"""Detect replaygate's report files.

Including one in a build would change its id and invalidate its stored trials.
"""

import os
from contextlib import suppress
from pathlib import Path

from replaygate.inputs.builds.build import File, is_case_path
from replaygate.inputs.builds.git import try_git

_HTML = b"<!doctype html>"
_HTML_TITLE = " · replaygate</title>".encode()
_REPORT_PREFIXES = (
    b'{"format":1,"verdict":"',
    b"<?xml version='1.0' encoding='utf-8'?>\n<testsuites name=\"replaygate\"",
    b"## replaygate: ",
    b"\xef\xbb\xbfcase_id,kind,required,status,reason,first_divergence,",
)


def is_generated_report(root: Path, path: str, file: File) -> bool:
    """Return whether `file` is an untracked report that snapshots should exclude.

    A tracked report is included, so that a commit and its checkout are the same build.
    """
    data = file.data
    is_report = data.startswith(_REPORT_PREFIXES) or (data.startswith(_HTML) and _HTML_TITLE in data[:4096])
    if not (is_report or (not data and _is_redirected_to(root / path))) or is_case_path(path):
        return False
    return not try_git(root, "--literal-pathspecs", "ls-files", "--", path)


def _is_redirected_to(path: Path) -> bool:
    """Return whether stdout or stderr is redirected to `path`.

    The shell creates `> report.json` before the run starts.
    """
    with suppress(OSError):
        return any(os.path.samestat(path.stat(), os.fstat(descriptor)) for descriptor in (1, 2))
    return False
