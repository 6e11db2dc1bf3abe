"""The worker role that calls a project's context providers."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from replaygate.sdk.background import BackgroundWork
from replaygate.sdk.snapshot_imports import SnapshotImports
from replaygate.sdk.tools import describe_error

Json = dict[str, Any]


class ProviderRole:
    def __init__(self, references: dict[str, str], imports: SnapshotImports) -> None:
        self._imports = imports
        self._providers = {name: imports.load_object(reference) for name, reference in references.items()}
        self._background = BackgroundWork()

    def get_status(self) -> Json:
        return {}

    def prepare_batch(self, shared: Json) -> Callable[[Json], Json]:
        return self._call_providers

    def _call_providers(self, request: Json) -> Json:
        texts = {}
        for name, provider in self._providers.items():
            try:
                text = provider(SimpleNamespace(**request))
                texts[name] = self._background.run_awaitable(text) if inspect.isawaitable(text) else text
            except BaseException as error:
                return {
                    "problem": (
                        f"{name} raised {describe_error(error)}{self._imports.format_error_location(error)}"
                    )
                }
            if not isinstance(texts[name], str):
                return {"problem": f"{name} returned {type(texts[name]).__name__}, expected str"}
        return {"texts": texts}
