"""OTLP in protobuf: a request body, or a collector file of length-prefixed request bodies."""

from collections.abc import Iterator
from itertools import count
from typing import IO, Any

from replaygate.inputs.traces.documents import Document
from replaygate.model.limits import MAX_RECORD_BYTES, TOO_LARGE, RecordError
from replaygate.sdk.wire import Json

BATCH_TAG = b"\x0a"  # Field 1, `resource_spans`, with a length.
MAX_BATCH_BYTES = 256 * 2**20


def is_protobuf(file: IO[bytes]) -> bool:
    """Return whether `file` looks like OTLP protobuf.

    `BATCH_TAG` is also a line feed, but JSON text cannot contain the control characters that follow it.
    """
    head = file.read(2**16)
    file.seek(0)
    is_length_prefixed = head[4:5] == BATCH_TAG and head[0] < 0x10
    return (is_length_prefixed or head[:1] == BATCH_TAG) and b"\x12" in head


def read_protobuf(file: IO[bytes]) -> Iterator[Document]:
    """Yield each span as a flat record.

    Batches are decoded separately, so an invalid one does not affect the others.
    """
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

    for number in count(1):
        position = f"batch {number} at byte {file.tell()}"
        try:
            if (data := _read_next_batch(file)) is None:
                return
            batch = ResourceSpans.FromString(data)
        except RecordError as error:
            yield Document(position, None, f"{error}; the rest of the file was not read")
            return
        except DecodeError:
            yield Document(position, None, "it is not valid OTLP protobuf")
            continue
        resource = _convert_attributes(batch.resource.attributes)
        for span_number, span in enumerate((span for scope in batch.scope_spans for span in scope.spans), 1):
            if len(data) > MAX_RECORD_BYTES and span.ByteSize() > MAX_RECORD_BYTES:
                yield Document(f"{position}, span {span_number}", {"traceId": span.trace_id.hex()}, TOO_LARGE)
            else:
                yield Document(f"{position}, span {span_number}", _flatten_span(span, resource))


def _read_next_batch(file: IO[bytes]) -> bytes | None:
    while (tag := file.read(1)) != BATCH_TAG:
        if not tag:
            return None
        if tag > BATCH_TAG or len(file.read(3)) < 3:  # Else it began a length of four bytes.
            raise RecordError("it is not valid OTLP protobuf")
    size = 0
    for shift in range(0, 35, 7):
        byte = file.read(1) or b"\xff"
        size |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            break
    if size > MAX_BATCH_BYTES:
        raise RecordError(
            f"it is corrupt, or larger than the limit of {MAX_BATCH_BYTES >> 20} MB for a batch"
        )
    if len(data := file.read(size)) < size:
        raise RecordError("it is truncated")
    return data


def _flatten_span(span: Any, resource: Json) -> Json:
    return {
        "trace_id": span.trace_id.hex(),
        "span_id": span.span_id.hex(),
        "parent_span_id": span.parent_span_id.hex(),
        "name": span.name,
        "start_time": span.start_time_unix_nano,
        "end_time": span.end_time_unix_nano,
        "attributes": _convert_attributes(span.attributes),
        "events": [
            {
                "name": event.name,
                "attributes": _convert_attributes(event.attributes),
                "dropped_attributes_count": event.dropped_attributes_count,
            }
            for event in span.events
        ],
        "status": {"code": span.status.code, "message": span.status.message},
        "dropped_attributes_count": span.dropped_attributes_count,
        "dropped_events_count": span.dropped_events_count,
        "resource": resource,
    }


def _convert_attributes(pairs: Any) -> Json:
    return {pair.key: _convert_value(pair.value) for pair in pairs}


def _convert_value(value: Any) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_convert_value(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return _convert_attributes(value.kvlist_value.values)
    return None if kind in (None, "bytes_value") else getattr(value, kind)
