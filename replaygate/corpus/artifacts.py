"""Encode the artifact of a case, whose digest is the artifact id."""

import msgspec
from msgspec.structs import replace

from replaygate.corpus.merge import CorpusEntry
from replaygate.model.artifact import Artifact
from replaygate.model.case import Case
from replaygate.model.config import Config
from replaygate.model.digest import digest_bytes
from replaygate.model.loaded_case import LoadedCase

# Part of every artifact, so a change to the wording changes every id.
ARTIFACT_NOTICE = "The state of the outside world is not in this artifact."

_encode = msgspec.json.Encoder().encode


def encode_artifact(loaded: LoadedCase, config: Config, case: Case | None = None) -> bytes:
    """Encode the artifact of a case as JSON.

    Confirmation does not change a case's expectations, so it does not change the artifact.
    """
    case = case or loaded.case
    if case.status == "draft" or case.reproduced:
        case = replace(case, status="confirmed", reproduced=None)
    names = case.expect.judges
    judges = {name: config.judges[name] for name in names if name in config.judges} if names else {}
    recording = loaded.recording.trace if loaded.recording else None
    return _encode(Artifact(case, ARTIFACT_NOTICE, loaded.coordinates, recording, judges))


def compute_artifact_id(loaded: LoadedCase, config: Config) -> str:
    return digest_bytes(encode_artifact(loaded, config))


def encode_entry_artifact(entry: CorpusEntry) -> bytes:
    """Encode the case as a comparison ran it, with the fixtures that the candidate added."""
    case = entry.loaded.case
    if entry.added_stubs or entry.added_providers:
        case = replace(
            case, stubs=[*case.stubs, *entry.added_stubs], providers=case.providers | entry.added_providers
        )
    return encode_artifact(entry.loaded, entry.grading_config.config, case)
