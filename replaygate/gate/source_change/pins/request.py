"""Resolve a `characterize` request to a target symbol and its inputs."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass

from replaygate.errors import UsageError
from replaygate.gate.source_change.analysis.index import SymbolIndex, SymbolTarget
from replaygate.gate.source_change.analysis.modules import MODULE_SYMBOL, FunctionNode, is_tool
from replaygate.gate.source_change.pins.inputs import MAX_INPUTS, CallGenerator
from replaygate.gate.source_change.pins.pin import PinExample
from replaygate.gate.source_change.replay_coverage import collect_observed_calls
from replaygate.gate.source_change.source import ProjectVersion


@dataclass(frozen=True)
class PinRequest:
    symbol: str
    inputs: Sequence[str] = ()
    instance: str | None = None
    commands: Sequence[str] = ()
    requests: Sequence[str] = ()
    app: str | None = None

    @property
    def input_count(self) -> int:
        return len(self.inputs) + len(self.commands) + len(self.requests)

    def resolve_target(self, source: ProjectVersion) -> SymbolTarget:
        path, _, name = self.symbol.rpartition(":")
        if path not in source.files:
            raise UsageError(
                f"{source.label} has no file {path or name}; expected PATH:SYMBOL, as in shop/tax.py:rate"
            )
        symbols = SymbolIndex(source.files).get_module(path).symbols
        if name not in symbols and not (
            self.commands and (name == MODULE_SYMBOL or not path.endswith(".py"))
        ):
            function_names = ", ".join(
                key for key, nodes in symbols.items() if isinstance(nodes[-1], FunctionNode)
            )
            raise UsageError(
                f"{path} has no {name} in {source.label}; its functions are: {function_names or 'none'}"
            )
        return SymbolTarget(path, name)

    def build_examples(self, source: ProjectVersion) -> list[PinExample]:
        index, target = SymbolIndex(source.files), self.resolve_target(source)
        calls = CallGenerator(index, target, self.instance)
        expressions = (
            [calls.parse_input(text) for text in self.inputs]
            if self.input_count
            else _discover_calls(source, target, calls)
        )
        examples = [
            *(PinExample(seam="call", given=call) for call in expressions),
            *(PinExample(seam="command", given=command) for command in self.commands),
            *(
                PinExample(seam="http", given=self._format_http_input(index, target, request))
                for request in self.requests
            ),
        ]
        for example in examples:
            if source.project.redactor.redact_text(example.given) != example.given:
                raise UsageError(
                    "an input contains a secret, which would be written into the test; use a dummy"
                )
        return list({example.given: example for example in examples}.values())

    def _format_http_input(self, index: SymbolIndex, target: SymbolTarget, request: str) -> str:
        if not re.match(r"[A-Z]+ /", request):
            raise UsageError(f"the request `{request}` is not of the form 'GET /path' or 'POST /path BODY'")
        names = [name for name in ("app", "application") if name in index.get_module(target.path).symbols]
        if not self.app and not names:
            raise UsageError(f"{target.path} has no `app`; name the WSGI or ASGI app with --app module:attr")
        return f"{self.app or f'{index.get_dotted_name(target.path)}:{names[0]}'} {request}"


def _discover_calls(source: ProjectVersion, target: SymbolTarget, calls: CallGenerator) -> list[str]:
    if calls.node and is_tool(calls.node) and not _is_side_effect_free(source, calls):
        raise UsageError(f"{target.symbol} is a tool with effects, and pinning really runs it; pass --input")
    observed_calls = calls.select_observed_calls(collect_observed_calls(source, target.path, calls.node))
    redact = source.project.redactor.redact_text
    return [*(call for call in observed_calls if redact(call) == call), *calls.generate_calls()][:MAX_INPUTS]


def _is_side_effect_free(source: ProjectVersion, calls: CallGenerator) -> bool:
    assert isinstance(calls.node, FunctionNode)
    configured = source.build.config.tools.get(calls.node.name)
    if configured and configured.effect:
        return configured.effect in ("none", "read")
    return any(
        re.search(r"effect='(none|read)'", ast.unparse(decorator)) for decorator in calls.node.decorator_list
    )
