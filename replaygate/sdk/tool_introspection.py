"""Describe the declared tools to the gate: their parameters, and whether one is the entry point."""

from __future__ import annotations

import functools
from typing import Any

from replaygate.sdk.signatures import ToolSpec
from replaygate.sdk.tools import declared_tools


def list_parameter_names(spec: ToolSpec) -> list[str] | None:
    """Return the parameter names of `spec`, or None if it takes `*args` or `**kwargs`."""
    parameters = spec.signature.parameters
    if any(
        parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        for parameter in parameters.values()
    ):
        return None
    return list(parameters)


def find_entry_tools(entry: Any) -> list[str]:
    """Return the tools that `entry` is, through any decorator, `partial`, bound method or `__call__`."""
    layers: list[Any] = []
    while entry is not None and all(entry is not layer for layer in layers):
        layers.append(entry)
        if isinstance(entry, functools.partial):
            entry = entry.func
        else:
            inner = getattr(entry, "__func__", None) or getattr(entry, "__wrapped__", None)
            entry = inner or vars(type(entry)).get("__call__")
    return [name for name, spec in declared_tools.items() if any(spec.wrapper is layer for layer in layers)]
