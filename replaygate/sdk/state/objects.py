"""Classify the agent's objects, and access their fields without running their code."""

from __future__ import annotations

import os
import re
import sys
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from replaygate.sdk.redaction_rules import PAGING_NAME, SECRET_NAME
from replaygate.sdk.signatures import INJECTED_TYPES
from replaygate.sdk.values import ABSENT

KeyPath = tuple[Any, ...]
"""A variable name, followed by field names, mapping keys and indexes."""

# The fields of a framework's context that hold the application's data. The others are the framework's own.
CONTEXT_FIELDS = ("context", "deps", "state", "config", "text")

_LIBRARY_PATHS = (os.path.dirname(os.__file__) + os.sep, os.path.dirname(os.path.dirname(__file__)) + os.sep)
_RESOURCE_TYPE = re.compile(
    r"(?i)(client|session(maker)?|connection|cursor|pool|engine|lock|semaphore|condition|logger|handler"
    r"|adapter|socket|sslcontext|transport|executor|thread|loop|tracer|span|store|saver|redis|resource"
    r"|callbackmanager|chatmodel|runnable|^agent|^event|^queue|^local|^popen|^contextvar|^count)$"
)
_CREDENTIAL_NAME = re.compile(
    rf"(?i)(?:{SECRET_NAME}|token|credentials?|secrets|cookies?|(?:^|_)(?:dsn|jwt|pwd?)"
    r"|conn(?:ection)?_?str(?:ing)?|(?:db|smtp|mail|ftp|proxy|admin)_?pass"
    r"|(?:openai|anthropic|gemini|azure|aws|stripe|twilio|sendgrid|hmac|master|service_role)_?key)$"
)
_PAGING_NAME = re.compile(rf"(?i)(?:{PAGING_NAME})[_-]?token$")

tool_packages: set[str] = set()
"""The top-level packages that define tools. They are the project's, even if installed in site-packages."""


def is_project_module(name: str | None) -> bool:
    filename = getattr(sys.modules.get(name or ""), "__file__", None)
    if filename is None:
        return name == "__main__"
    if "site-packages" in filename or "dist-packages" in filename:
        return (name or "").partition(".")[0] in tool_packages
    return not filename.startswith(_LIBRARY_PATHS)


def list_project_files() -> list[str]:
    return _list_project_files(len(sys.modules))


@lru_cache(maxsize=1)
def _list_project_files(module_count: int) -> list[str]:
    """Return the files of the loaded project modules. `module_count` invalidates the cache."""
    modules = [sys.modules[name] for name in list(sys.modules) if is_project_module(name)]
    filenames = (getattr(module, "__file__", None) or "" for module in modules)
    return [name for name in filenames if name.endswith(".py") and os.path.exists(name)]


@lru_cache(maxsize=1024)
def is_project_type(value_type: type) -> bool:
    return is_project_module(value_type.__module__)


@lru_cache(maxsize=1024)
def is_context_type(value_type: type) -> bool:
    """Return whether `value_type` is a framework's run context or `replaygate.Context`."""
    return value_type.__name__.partition("[")[0] in INJECTED_TYPES and not is_project_type(value_type)


@lru_cache(maxsize=1024)
def is_resource_type(value_type: Any) -> bool:
    """Return whether `value_type` is a library's client, connection, lock or similar handle."""
    return issubclass(value_type, ModuleType) or (
        not is_project_type(value_type)
        and any(_RESOURCE_TYPE.search(base.__name__.partition("[")[0]) for base in value_type.__mro__)
    )


@lru_cache(maxsize=4096)
def is_credential_name(name: Any) -> bool:
    return isinstance(name, str) and bool(_CREDENTIAL_NAME.search(name)) and not _PAGING_NAME.search(name)


def get_fields(value: Any) -> dict[str, Any]:
    """Return the instance attributes of `value`, including slots, or a function's closure variables."""
    fields: dict[str, Any] = {}
    if isinstance(value, FunctionType):
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # an empty cell
                fields[name] = cell.cell_contents
        return fields
    with suppress(AttributeError, TypeError):
        is_thread_local = issubclass(type(value), threading.local)
        fields.update(vars(value) if is_thread_local else object.__getattribute__(value, "__dict__"))
    for name, slot in _list_slots(type(value)):  # type: ignore[arg-type]
        with suppress(AttributeError):
            fields[name] = slot.__get__(value)
    for name in ("__pydantic_extra__", "__pydantic_private__"):
        fields.update(fields.get(name) or {})
    return {name: item for name, item in fields.items() if not name.startswith(("__", "_sa_"))}


@lru_cache(maxsize=1024)
def _list_slots(value_type: type) -> list[tuple[str, Any]]:
    return [
        (name, member)
        for base in value_type.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    ]


def get_class_member(value: Any, name: str) -> Any:
    bases = (value if isinstance(value, type) else type(value)).__mro__
    member = next((vars(base)[name] for base in bases if name in vars(base)), ABSENT)
    return ABSENT if isinstance(member, MemberDescriptorType) else member


def get_child(parent: Any, key: Any) -> Any:
    """Return the item or field `key` of `parent`, or ABSENT."""
    if parent is ABSENT:
        return ABSENT
    if isinstance(parent, Mapping):
        return parent.get(key, ABSENT)
    if isinstance(parent, (list, tuple, deque)):
        return parent[key] if type(key) is int and -len(parent) <= key < len(parent) else ABSENT
    child = get_fields(parent).get(key, ABSENT)
    return get_class_member(parent, key) if child is ABSENT else child


def set_child(parent: Any, key: Any, value: Any) -> None:
    """Set the item or field `key` of `parent`, or delete it if `value` is ABSENT."""
    if isinstance(parent, FunctionType):
        (parent.__closure__ or ())[parent.__code__.co_freevars.index(key)].cell_contents = value
    elif isinstance(parent, (Mapping, list, deque)):
        container: Any = parent
        if value is not ABSENT:
            container[key] = value
        elif get_child(parent, key) is not ABSENT:
            del container[key]
    elif value is ABSENT:
        with suppress(AttributeError):
            delattr(parent, key)
    elif isinstance(parent, (type, threading.local)) or hasattr(type(parent), "model_fields"):
        setattr(parent, key, value)
    else:
        object.__setattr__(parent, key, value)


def format_path(path: Any) -> str:
    return ".".join(map(str, path))
