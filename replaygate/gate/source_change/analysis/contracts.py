"""Parse a project's documented import rules into bans between source and target modules."""

import configparser
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations, permutations
from typing import Any

from replaygate.gate.source_change.analysis.diff import decode_source

ARCHITECTURE_PATH = "docs/architecture"
_PROSE_RULE = re.compile(
    r"`([\w./]+)`\s+(?:must not|must never|may not|never|cannot|does not)\s+(?:imports?|depends? on)"
    r"(?: from)?\s+`([\w./]+)`"
)


@dataclass(frozen=True)
class ImportBan:
    """A rule that no module in `sources` may import one in `targets`. Names may contain `*` and `**`."""

    sources: tuple[str, ...]
    targets: tuple[str, ...]
    indirect: bool = True
    exempt: tuple[str, ...] = ()
    as_packages: bool = True


@dataclass(frozen=True)
class ImportContract:
    name: str
    path: str
    line: int = field(compare=False)
    options: dict[str, Any]
    roots: tuple[str, ...] = ()
    """The packages whose imports are checked. An empty tuple means all packages."""
    skip_type_checking: bool = False

    def get_list_option(self, key: str) -> tuple[str, ...]:
        return _parse_list(self.options.get(key, ()))

    def build_bans(self, modules: set[str]) -> list[ImportBan] | None:
        """Return the contract's bans, expanding wildcards against `modules`, or None if its type is
        unsupported.
        """
        packages = _parse_bool(self.options.get("as_packages", True))
        match self.options.get("type"):
            case "forbidden":
                indirect = not _parse_bool(self.options.get("allow_indirect_imports"))
                sources, targets = (
                    self.get_list_option("source_modules"),
                    self.get_list_option("forbidden_modules"),
                )
                return [ImportBan(sources, targets, indirect, as_packages=packages)]
            case "protected":
                protected = self.get_list_option("protected_modules")
                return [
                    ImportBan(
                        ("**",),
                        protected,
                        False,
                        protected + self.get_list_option("allowed_importers"),
                        packages,
                    )
                ]
            case "independence":
                return [
                    ImportBan((a,), (b,))
                    for a, b in permutations(_expand_wildcards(self.get_list_option("modules"), modules), 2)
                ]
            case "layers":
                prefixes = [
                    f"{name}." for name in _expand_wildcards(self.get_list_option("containers"), modules)
                ] or [""]
                return [
                    ban
                    for prefix in prefixes
                    for ban in _build_layer_bans(self.get_list_option("layers"), prefix)
                ]
        return None


def compile_name_pattern(names: tuple[str, ...], as_packages: bool = False) -> re.Pattern[str]:
    options = (re.escape(name).replace(r"\*\*", ".+").replace(r"\*", r"[^.]+") for name in names)
    return re.compile(f"(?:{'|'.join(options) or '(?!)'})" + (r"(\..+)?" if as_packages else ""))


def _expand_wildcards(names: tuple[str, ...], modules: set[str]) -> list[str]:
    return sorted(
        {*filter(compile_name_pattern(names).fullmatch, modules), *(n for n in names if "*" not in n)}
    )


def _build_layer_bans(lines: tuple[str, ...], prefix: str) -> Iterator[ImportBan]:
    layers = [tuple(prefix + name.strip(" ()") for name in re.split("[|:]", line)) for line in lines]
    for higher, lower in combinations(layers, 2):
        yield ImportBan(lower, higher)
    for line, layer in zip(lines, layers, strict=True):
        if "|" in line:
            yield from (ImportBan((a,), (b,)) for a, b in permutations(layer, 2))


def _parse_list(value: Any) -> tuple[str, ...]:
    items = value.splitlines() if isinstance(value, str) else value
    return tuple(text for item in items if (text := str(item).strip()))


def _parse_bool(value: object) -> bool:
    return str(value).lower() == "true"


def read_architecture_pages(files: Mapping[str, bytes]) -> dict[str, str]:
    pages = (path for path in files if path.startswith((f"{ARCHITECTURE_PATH}/", f"{ARCHITECTURE_PATH}.")))
    return {
        path: decode_source(files[path]) for path in pages if path.endswith((".md", ".rst", ".txt", ".adoc"))
    }


def read_contracts(files: Mapping[str, bytes]) -> list[ImportContract]:
    """Return the contracts in the import-linter configuration and the architecture pages of `files`."""
    contracts: list[ImportContract] = []
    for path in ("setup.cfg", ".importlinter", "pyproject.toml"):
        if "importlinter" in (text := decode_source(files.get(path, b""))):
            contracts += _parse_linter_contracts(path, text)
    for path, text in read_architecture_pages(files).items():
        for rule in _PROSE_RULE.finditer(text):
            source, target = (re.sub(r"^src/|/$|\.py$", "", name).replace("/", ".") for name in rule.groups())
            options = {"source_modules": source, "forbidden_modules": target, "allow_indirect_imports": True}
            line = text.count("\n", 0, rule.start()) + 1
            contracts.append(
                ImportContract(" ".join(rule[0].split()), path, line, {"type": "forbidden", **options})
            )
    return contracts


def _parse_linter_contracts(path: str, text: str) -> Iterator[ImportContract]:
    try:
        settings, contracts = _parse_sections(path, text)
    except (tomllib.TOMLDecodeError, configparser.Error) as error:
        yield ImportContract(f"unreadable: {error}", path, 1, {})
        return
    roots = _parse_list(settings.get("root_packages") or settings.get("root_package") or ())
    for options in contracts:
        name = str(options.get("name", "unnamed"))
        line = text.count("\n", 0, max(text.find(name), 0)) + 1
        yield ImportContract(
            name, path, line, options, roots, _parse_bool(settings.get("exclude_type_checking_imports"))
        )


def _parse_sections(path: str, text: str) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    if path.endswith(".toml"):
        settings = tomllib.loads(text).get("tool", {}).get("importlinter", {})
        return settings, settings.get("contracts", [])
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(text)
    sections = {name: dict(parser[name]) for name in parser.sections()}
    return sections.get("importlinter", {}), [s for n, s in sections.items() if n.startswith("importlinter:")]
