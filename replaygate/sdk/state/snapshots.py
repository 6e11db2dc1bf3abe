"""Convert an object's state to JSON, and restore it.

A plain snapshot has no type names and is for comparison. A typed snapshot can be restored.
"""

from __future__ import annotations

import ast
import datetime
import decimal
import enum
import functools
import hashlib
import io
import os
import pathlib
import re
import sys
import uuid
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

from replaygate.sdk.state.code_uses import find_definitions
from replaygate.sdk.state.objects import (
    CONTEXT_FIELDS,
    get_fields,
    is_context_type,
    is_credential_name,
    is_project_type,
    is_resource_type,
)
from replaygate.sdk.state.secret_values import CREDENTIAL, is_opaque_secret, mask_url_secrets
from replaygate.sdk.values import ABSENT, SCALARS

RESOURCE = "<resource>"
UNREADABLE = "$unreadable"
TYPE = "$type"
TEMPORARY_NAME = re.compile(r"/tmp[a-z0-9_]{8}\b")
# These bound the time that a snapshot adds to a call in production.
MAX_VALUE_COUNT = 20_000
MAX_DEPTH = 32
MAX_FILE_BYTES = 2**24

_TEXT_TYPES = (decimal.Decimal, uuid.UUID, pathlib.PurePath, float, complex)
# LangGraph adds keys with these prefixes to a run's configuration, which then has `checkpoint_ns`.
_FRAMEWORK_PREFIXES = ("__", "checkpoint_", "langgraph_")
# Fields of a library's messages that differ between runs.
_MESSAGE_METADATA = re.compile(r"(^|_)(id|timestamp|metadata|usage)$")


class _LimitExceededError(Exception):
    pass


def take_snapshot(value: Any, name: Any = "", *, typed: bool = False) -> Any:
    """Return the state of `value`, the content of field `name`.

    An unreadable part becomes `{UNREADABLE: cause}`.
    """
    return encode_state(Encoder(typed), name, value)


def encode_state(encoder: Encoder, name: Any, value: Any) -> Any:
    """Return `value` as `encoder` encodes it, or `{UNREADABLE: cause}`."""
    try:
        return encoder.encode_field(name, value)
    except _LimitExceededError:
        return {UNREADABLE: f"it has over {MAX_VALUE_COUNT:,} values or {MAX_DEPTH} levels"}
    except Exception as error:
        return {UNREADABLE: f"reading it raised {type(error).__name__}"}


@functools.lru_cache(maxsize=1)
def _list_environment_secrets(variable_count: int) -> dict[str, str]:
    """Return the names of credential variables, by value. `variable_count` invalidates the cache."""
    return {
        value: name
        for name, value in sorted(os.environ.items())
        if len(value) >= 8 and (is_credential_name(name) or name.endswith("_KEY"))
    }


class Encoder:
    """Encodes one value. A subclass can keep what a snapshot omits."""

    def __init__(self, typed: bool) -> None:
        self._typed = typed
        self._ancestor_ids: list[int] = []
        self._value_count = 0
        self._secrets = _list_environment_secrets(len(os.environ))

    def encode_field(self, name: Any, value: Any) -> Any:
        self._value_count += 1
        if self._value_count > MAX_VALUE_COUNT or len(self._ancestor_ids) > MAX_DEPTH:
            raise _LimitExceededError
        value_type: Any = type(value)
        if name and is_credential_name(name) and value_type is not bool and (value or not self._typed):
            return self._encode_credential(value)
        if value_type in (str, tuple, list) and str(name).lower().endswith("auth"):
            return self._encode_credential(value)
        if value_type is str:
            return self._encode_text(name, value)
        if value_type in SCALARS or (value_type is float and value - value == 0):
            return value
        if value is ABSENT:
            return "<absent>"
        if id(value) in self._ancestor_ids:
            return {"$cycle": self._ancestor_ids[::-1].index(id(value))}
        self._ancestor_ids.append(id(value))
        state = self._encode_object(value)
        self._ancestor_ids.pop()
        is_plain = value_type is list or (value_type is dict and isinstance(state, dict))
        if not self._typed or is_plain or state in (RESOURCE, CREDENTIAL):
            return state
        return {TYPE: f"{value_type.__module__}:{value_type.__qualname__}", "value": state}

    def _encode_credential(self, value: Any) -> Any:
        return CREDENTIAL

    def _encode_text(self, name: Any, text: str) -> Any:
        for secret in self._secrets:
            text = text.replace(secret, CREDENTIAL)
        # Replay gives a typed snapshot back to the agent, so an opaque identifier must stay in it.
        if is_opaque_secret(name, text, requires_key_name=self._typed):
            return CREDENTIAL
        text = mask_url_secrets(text)
        if self._typed or os.sep not in text:
            return text
        return TEMPORARY_NAME.sub("/<random>", generalize_directories(text))

    def _encode_fields(self, fields: Any) -> dict[str, Any]:
        return {str(name): self.encode_field(name, item) for name, item in list(fields.items())}

    def _encode_object(self, value: Any) -> Any:
        value_type: Any = type(value)
        if is_resource_type(value_type) or value is os.environ:
            return RESOURCE
        if isinstance(value, Mapping):
            if not self._typed:
                prefixes = _FRAMEWORK_PREFIXES if "checkpoint_ns" in value else ("__", "langgraph_")
                return self._encode_fields(
                    {key: item for key, item in value.items() if not str(key).startswith(prefixes)}
                )
            if all(type(key) is str for key in value):
                return self._encode_fields(value)
            return [[self.encode_field("", key), self.encode_field(key, value[key])] for key in list(value)]
        if isinstance(value, (list, tuple, deque, set, frozenset)):
            items = [self.encode_field("", item) for item in list(value)]
            if isinstance(value, tuple) and len(value) == 2 and _is_credential_header(value[0]):
                items[1] = self._encode_credential(value[1])
            return sorted(items, key=repr) if isinstance(value, (set, frozenset)) else items
        if (scalar := self._encode_scalar(value)) is not ABSENT:
            return scalar
        if isinstance(value, (FunctionType, MethodType, functools.partial, type)) or (
            value_type.__name__ == "builtin_function_or_method"
        ):
            return self._encode_callable(value)
        if isinstance(value, io.IOBase) or value_type.__module__ == "tempfile":
            return _encode_file(value)
        if isinstance(value, (Iterator, AsyncIterator, Awaitable)) and not is_project_type(value_type):
            return {UNREADABLE: f"reading a {value_type.__name__} would consume it"}
        if hasattr(value_type, "__array__") and not is_project_type(value_type):
            return self._encode_array(value, "to_dict" if hasattr(value_type, "to_dict") else "tolist")
        return self._encode_instance(value)

    def _encode_array(self, value: Any, method: str) -> Any:
        if getattr(value, "size", 0) <= MAX_VALUE_COUNT // 2:
            return self.encode_field("", getattr(value, method)())
        if hasattr(value, "tobytes") and not value.dtype.hasobject:
            return {"shape": list(value.shape), "bytes": _format_bytes(value.tobytes())}
        raise _LimitExceededError

    def _encode_scalar(self, value: Any) -> Any:
        if isinstance(value, enum.Enum):
            return self.encode_field("", value.value)
        if hasattr(type(value), "get_secret_value"):
            return self._encode_credential(value)
        if isinstance(value, (datetime.date, datetime.time)):
            return value.isoformat()
        if isinstance(value, datetime.timedelta):
            return value.total_seconds()
        if isinstance(value, (*_TEXT_TYPES, str, int)):
            return self.encode_field("", str(value)[:])
        if isinstance(value, (bytes, bytearray, memoryview)):
            data = bytes(value)
            return self.encode_field("", data.decode("latin-1")) if self._typed else _format_bytes(data)
        if isinstance(value, (range, slice, re.Pattern, datetime.tzinfo)):
            return repr(getattr(value, "pattern", value))
        return ABSENT

    def _encode_callable(self, value: Any) -> Any:
        if isinstance(value, functools.partial):
            return self._encode_fields({"function": value.func, "args": value.args, **value.keywords})
        fields: dict[str, Any] = {"function": value.__name__}
        if isinstance(value, FunctionType):
            code = value.__code__
            if code.co_name == "<lambda>":
                nodes = find_definitions(code.co_filename, code.co_name, code.co_firstlineno)
                fields["function"] = "; ".join(map(ast.unparse, nodes))
            fields |= {"defaults": value.__defaults__, **get_fields(value)}
        elif hasattr(value, "__self__") and not isinstance(value, type):
            fields["self"] = value.__self__
        return self._encode_fields(fields)

    def _encode_instance(self, value: Any) -> Any:
        value_type: Any = type(value)
        fields = get_fields(value)
        if is_context_type(value_type):
            fields = {name: fields[name] for name in CONTEXT_FIELDS if name in fields}
        elif isinstance(value, BaseException):
            fields["args"] = value.args
        elif not (is_project_type(value_type) or value_type is SimpleNamespace):
            if any(is_resource_type(type(item)) for item in fields.values()):  # type: ignore[arg-type]
                return RESOURCE
            if not (fields or value_type is object or hasattr(value, "__dict__")):
                return {UNREADABLE: f"a {value_type.__name__} does not expose its state"}
            if not self._typed and fields.keys() & {"content", "parts"}:
                fields = {name: item for name, item in fields.items() if not _MESSAGE_METADATA.search(name)}
        return self._encode_fields(fields)


def _is_credential_header(name: Any) -> bool:
    """Return whether `name` is an HTTP header name, such as `X-Api-Key`, whose value is a credential."""
    return type(name) is str and ("-" in name or name.lower() == "authorization") and is_credential_name(name)


def generalize_directories(text: str) -> str:
    """Replace the directories that each trial has its own of."""
    directories = {
        "<project>": os.getcwd(),
        "<temp>": os.getenv("TMPDIR", ""),
        "<home>": os.getenv("HOME", ""),
    }
    for name, directory in sorted(directories.items(), key=lambda entry: -len(entry[1])):
        if len(directory) > 1 and directory in text:
            text = re.sub(rf"(?<![\w.-]){re.escape(directory)}(?![\w.-])", name, text)
    return text


def _format_bytes(data: bytes) -> str:
    """Return a digest, since the redactor cannot find secrets in binary data."""
    return f"{len(data)} bytes, sha256 {hashlib.sha256(data).hexdigest()[:16]}"


def _encode_file(file: Any) -> Any:
    """Return the content of a readable file, or the name of a write-only one, without moving its position."""
    if hasattr(file, "getvalue"):
        content = file.getvalue()
        return {"content": content if isinstance(content, str) else _format_bytes(content)}
    if not file.readable():
        return {"file": str(file.name)}
    if not file.seekable() or (size := os.fstat(file.fileno()).st_size) > MAX_FILE_BYTES:
        return {UNREADABLE: f"it is a stream, or a file of over {MAX_FILE_BYTES:,} bytes"}
    return {"content": _format_bytes(os.pread(file.fileno(), size, 0))}


def restore_snapshot(state: Any) -> Any:
    """Return the value of a typed snapshot. Only loaded classes are used, and no module is imported.

    Raises:
        Exception: The snapshot is incomplete, or its class is missing or rejects it.
    """
    if isinstance(state, list):
        return [restore_snapshot(item) for item in state]
    if not isinstance(state, dict):
        return state
    if UNREADABLE in state or "$cycle" in state:
        raise ValueError(state.get(UNREADABLE, "it contains a reference cycle"))
    if TYPE not in state:
        return {key: restore_snapshot(item) for key, item in state.items()}
    module, _, name = state[TYPE].partition(":")
    module = "pathlib" if module.startswith("pathlib.") else module
    value_type: Any = functools.reduce(getattr, name.split("."), sys.modules[module])
    return _construct_value(value_type, restore_snapshot(state["value"]))


def _construct_value(value_type: Any, value: Any) -> Any:
    if issubclass(value_type, (datetime.date, datetime.time)):
        return value_type.fromisoformat(value)
    if issubclass(value_type, datetime.timedelta):
        return value_type(seconds=value)
    if issubclass(value_type, (bytes, bytearray)):
        return value_type(value, "latin-1")
    if issubclass(value_type, tuple) and hasattr(value_type, "_make"):
        return value_type._make(value)
    if issubclass(value_type, dict):
        return value_type(dict(value))
    if issubclass(value_type, (enum.Enum, list, tuple, deque, set, frozenset, str, int, *_TEXT_TYPES)):
        return value_type(value)
    if hasattr(value_type, "model_construct"):
        return value_type.model_construct(**value)
    if issubclass(value_type, (io.IOBase, functools.partial, type)):
        raise TypeError(f"a {value_type.__name__} cannot be restored")
    instance = value_type.__new__(value_type)
    for field, item in value.items():
        object.__setattr__(instance, field, item)
    return instance
