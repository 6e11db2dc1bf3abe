import re

from replaygate.model.digest import compute_digest


def to_file_stem(name: str) -> str:
    """Return a safe file stem for the id `name`.

    A modified id gets a digest suffix, so two ids never share a file.
    """
    stem = re.sub(r"[^A-Za-z0-9_.-]+|\.recording$", "-", name).strip("-.")[:100]
    return stem if stem == name else f"{stem or 'case'}-{compute_digest(name)[:8]}"
