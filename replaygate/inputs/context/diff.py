"""Diff two builds in terms of the rules, layers, cases and settings that users write."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from replaygate.inputs.builds.build import Build, is_decision_path, is_source
from replaygate.inputs.context.materials import MAX_TIMESTAMP, MIN_TIMESTAMP, Material
from replaygate.inputs.context.resolver import Resolution, Resolver, estimate_tokens
from replaygate.model.config import Config
from replaygate.model.context_report import BuildDiff, Change
from replaygate.model.digest import compute_digest, digest_bytes, encode_canonical_json, shorten_id
from replaygate.model.loaded_case import LoadedCase
from replaygate.model.trace import Record

Pair = tuple[Any, Any]


def diff_mappings(
    before: Mapping[str, Any], after: Mapping[str, Any], describe: Callable[[Any], str] = str
) -> list[Change]:
    """Return the entries added, removed or changed from `before` to `after`, formatted with `describe`."""
    changes = []
    for name in {**before, **after}:
        if name not in before:
            changes.append(Change(name, "added", None, describe(after[name])))
        elif name not in after:
            changes.append(Change(name, "removed", describe(before[name]), None))
        elif before[name] != after[name]:
            changes.append(Change(name, "changed", describe(before[name]), describe(after[name])))
    return changes


def format_json(value: object) -> str:
    return encode_canonical_json(value).decode()


def diff_builds(builds: Pair, resolvers: Pair, cases: Pair) -> BuildDiff:
    """Return the diff of two builds. Each argument is a `(baseline, candidate)` pair."""

    def diff_pair(
        extract: Callable[[Any], Mapping[str, Any]], pair: Pair, describe: Any = str
    ) -> list[Change]:
        return diff_mappings(extract(pair[0]), extract(pair[1]), describe)

    configs = (builds[0].config, builds[1].config)
    layer_paths = {material.path for resolver in resolvers for material in resolver.materials}
    return BuildDiff(
        sources=diff_pair(lambda resolver: _describe_materials(resolver, rules=False), resolvers),
        rules=diff_pair(lambda resolver: _describe_materials(resolver, rules=True), resolvers),
        layers=diff_pair(_extract_layer_settings, configs, format_json),
        providers=diff_pair(_describe_providers, configs),
        tools=diff_pair(lambda config: config.tools, configs, format_json),
        cases=[] if cases[0] is cases[1] else diff_pair(_extract_cases, cases, _format_case),
        policy=diff_pair(_extract_policies, configs, format_json),
        settings=diff_pair(_extract_other_settings, configs, format_json),
        files=diff_pair(
            lambda build: _select_other_files(build, layer_paths),
            builds,
            lambda f: shorten_id(digest_bytes(f.data)),
        ),
    )


def summarize_rendered_layers(context: Resolution) -> dict[str, str]:
    """Return the digest and estimated token count of each layer's rendered text."""
    bodies: dict[str, list[str]] = {}
    for selection in context.selections:
        if selection.rendered:
            bodies.setdefault(selection.material.layer.name, []).append(selection.material.body)
    return {
        f"{name} as rendered": f"{shorten_id(compute_digest(texts))}, about "
        f"{estimate_tokens(sum(map(len, texts)))} tokens"
        for name, texts in bodies.items()
    }


def _describe_materials(resolver: Resolver, *, rules: bool) -> dict[str, str]:
    selected_materials = (material for material in resolver.materials if material.layer.rules == rules)
    return {f"{material.id} ({material.path})": _format_material(material) for material in selected_materials}


def _format_material(material: Material) -> str:
    parts = (
        f"{material.revision} in {material.layer.name}",
        *(f"{name}={'|'.join(values)}" for name, values in material.when.items()),
        material.status != "active" and material.status,
        material.valid_from != MIN_TIMESTAMP and f"from {material.valid_from:%Y-%m-%d}",
        material.valid_until != MAX_TIMESTAMP and f"until {material.valid_until:%Y-%m-%d}",
        material.priority != 0 and f"priority {material.priority:g}",
    )
    return ", ".join(part for part in parts if isinstance(part, str))


def _extract_layer_settings(config: Config) -> dict[str, Any]:
    context = config.context
    layers = {f"{layer.name} settings": layer for layer in context.layers}
    return layers | {"order": [layer.name for layer in context.layers], "budget": context.budget_tokens}


def _describe_providers(config: Config) -> dict[str, str]:
    parts_by_provider: dict[str, list[str]] = {
        name: [source] for name, source in config.context.providers.items()
    }
    for layer in config.context.layers:
        if layer.provider:
            relation = "required by" if layer.required else "used by"
            parts_by_provider.setdefault(layer.provider, []).append(f"{relation} layer {layer.name}")
    return {name: ", ".join(parts) for name, parts in parts_by_provider.items()}


def _extract_cases(cases: list[LoadedCase]) -> dict[str, tuple[Any, ...]]:
    return {
        loaded_case.id: (
            loaded_case.case.kind,
            loaded_case.case.status,
            loaded_case.scenario,
            loaded_case.fixtures,
            loaded_case.case.providers,
        )
        for loaded_case in cases
    }


def _format_case(case: tuple[Any, ...]) -> str:
    kind, status, scenario, *fixtures = case
    return (
        f"{status} {kind}, scenario {shorten_id(scenario)}, fixtures {shorten_id(compute_digest(fixtures))}"
    )


def _extract_policies(config: Config) -> dict[str, Any]:
    policies: dict[str, Any] = {"default_environment": config.default_environment}
    for name, environment in config.environments.items():
        policies[f"{name}.coordinates"] = environment.coordinates
        policies |= _flatten_record(environment.policy, f"{name}.")
    return policies


def _extract_other_settings(config: Config) -> dict[str, Any]:
    excluded_sections = ("context", "tools", "environments", "default_environment")
    return {
        name: value
        for name, value in _flatten_record(config).items()
        if name.split(".")[0] not in excluded_sections
    }


def _flatten_record(record: Record, prefix: str = "") -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in msgspec.structs.asdict(record).items():
        fields |= (
            _flatten_record(value, f"{prefix}{name}.")
            if isinstance(value, Record)
            else {prefix + name: value}
        )
    return fields


def _select_other_files(build: Build, layer_paths: set[str]) -> dict[str, Any]:
    return {
        path: file
        for path, file in build.files.items()
        if (is_source(path) or is_decision_path(path)) and path not in layer_paths
    }
