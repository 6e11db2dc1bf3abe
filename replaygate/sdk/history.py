"""Delta-encode model requests. Each repeats the conversation, so storing only new data keeps size linear."""

from __future__ import annotations

from typing import Any

Json = dict[str, Any]


class RequestHistory:
    """Compresses or expands the model calls of one trace, in order."""

    def __init__(self) -> None:
        self._settings: Json = {}
        self._conversation: list[Json] = []

    def compress_request(self, settings: Json, messages: list[Json] | None, reply: Json | None) -> Json:
        """Return the `settings`, `keep` and `messages` fields of the next stored call."""
        keep = 0
        for previous_message, message in zip(self._conversation, messages or (), strict=False):
            if previous_message != message:
                break
            keep += 1
        fields = {
            "settings": None if settings == self._settings else settings,
            "keep": keep,
            "messages": None if messages is None else messages[keep:],
        }
        self._update_state(settings, messages, reply)
        return fields

    def expand_request(
        self, settings: Json | None, keep: int, messages: list[Json] | None, reply: Json | None
    ) -> tuple[Json, list[Json] | None]:
        """Return the full settings and messages of the next stored call."""
        full_messages = None if messages is None else self._conversation[:keep] + messages
        self._update_state(self._settings if settings is None else settings, full_messages, reply)
        return self._settings, full_messages

    def _update_state(self, settings: Json, messages: list[Json] | None, reply: Json | None) -> None:
        self._settings = settings
        self._conversation = [*(messages or ()), *([reply] if reply else ())]
