"""Parse replaygate's own traces, as `Recorder` writes them."""

import msgspec

from replaygate.model.digest import FORMAT
from replaygate.model.limits import RecordError
from replaygate.model.trace import Trace
from replaygate.sdk.values import format_preview
from replaygate.sdk.wire import Json


def is_trace(record: Json) -> bool:
    return "turns" in record and ("format" in record or "steps" in record)


def parse_trace(record: Json) -> Trace:
    if record.get("format", FORMAT) != FORMAT:
        raise RecordError(
            f"it has format {format_preview(record['format'])}; expected {FORMAT}. Upgrade replaygate"
        )
    return msgspec.convert(record, Trace)
