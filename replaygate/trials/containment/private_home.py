"""A copy-on-write view of the user's home directory, made of symbolic links."""

import os
import shutil
from contextlib import suppress
from pathlib import Path, PurePath

from replaygate.trials.containment.path_kinds import is_cache, is_in_log_directory, is_log_file


def is_program_state(relative_path: str) -> bool:
    """Return whether a path under the home directory holds a program's cache, log or settings.

    Any other path there is the user's data, and a write to it is an effect that must be reported.
    """
    return (
        relative_path.startswith((".", "Library/"))
        or is_cache(relative_path)
        or is_log_file(relative_path)
        or is_in_log_directory(relative_path)
    )


class PrivateHome:
    """The worker's `HOME`. Reads see the user's files, such as downloaded models; writes go to copies."""

    def __init__(self, path: Path, real_home: Path) -> None:
        self.path = path
        self.real_home = real_home
        _link_entries(real_home, path)

    def find_existing_state(self, real_path: str) -> str | None:
        """Return the existing part of `real_path`, relative to the real home, if it is program state.

        Files with random names thus share one result, their directory.
        """
        relative_path = real_path.removeprefix(f"{self.real_home}/")
        if relative_path == real_path or not is_program_state(relative_path):
            return None
        candidates = (PurePath(relative_path), *PurePath(relative_path).parents[:-1])
        return next((str(path) for path in candidates if os.path.lexists(self.real_home / path)), None)

    def make_private(self, relative_path: str) -> None:
        """Replace each link on the way to `relative_path` by a directory of links, or by a copy of a file."""
        private_path, real_path = self.path, self.real_home
        for name in PurePath(relative_path).parts:
            private_path, real_path = private_path / name, real_path / name
            if not private_path.is_symlink() or private_path.readlink() != real_path:
                continue
            if real_path.is_dir():
                private_path.unlink()
                _link_entries(real_path, private_path)
            elif real_path.is_file():
                private_path.unlink()
                shutil.copy2(real_path, private_path)
            elif not os.path.lexists(real_path):
                private_path.unlink()  # the real entry has been removed since it was linked


def _link_entries(source_directory: Path, link_directory: Path) -> None:
    link_directory.mkdir()
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        for source in source_directory.iterdir():
            (link_directory / source.name).symlink_to(source)
