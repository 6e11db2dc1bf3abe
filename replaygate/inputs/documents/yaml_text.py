"""Strict YAML: `no`, `007`, `12:30` and dates remain strings, and duplicate keys are rejected."""

import pickle
import re
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import yaml

MAX_DEPTH = 100
MAX_NODES = 5_000_000
# Text this short cannot nest deep enough to overflow the C parser's stack.
_MAX_UNCHECKED_LENGTH = 2_000
_PARSE_CACHE_SIZE = 2**15
_TEXT_TAG = "tag:yaml.org,2002:str"

_IMPLICIT_TYPES = (
    ("null", r"~|null|Null|NULL|", ["~", "n", "N", ""]),
    ("bool", r"true|True|TRUE|false|False|FALSE", list("tTfF")),
    ("int", r"-?(0|[1-9][0-9]*)", list("-0123456789")),
    (
        "float",
        r"-?((0|[1-9][0-9]*)\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|-?[1-9]e-[0-9]+",
        list("-0123456789."),
    ),
    ("merge", r"<<", ["<"]),
)


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """Construct `node`, with a fast path for strings, which are most nodes and need no bookkeeping."""
        if node.tag == _TEXT_TAG and isinstance(node, yaml.ScalarNode):
            return node.value
        return super().construct_object(node, deep)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        visited_keys = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in visited_keys:
                problem = f"the key {key.value!r} is repeated or not text"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            visited_keys.add(key.value)
            if key.value != "<<":
                key.tag = _TEXT_TAG  # as in JSON
        return super().construct_mapping(node, deep)


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


for _name, _pattern, _first_characters in _IMPLICIT_TYPES:
    for _yaml_class in (_Loader, _Dumper):
        _yaml_class.add_implicit_resolver(
            f"tag:yaml.org,2002:{_name}", re.compile(f"(?:{_pattern})$"), _first_characters
        )
for _name in ("binary", "omap", "pairs", "set", "timestamp"):
    yaml.add_constructor(f"tag:yaml.org,2002:{_name}", _Loader.construct_undefined, _Loader)


def parse_yaml(text: str) -> list[Any]:
    """Return the documents in `text`. Raise `yaml.YAMLError` if it is invalid."""
    if len(text) > _MAX_UNCHECKED_LENGTH or "*" in text:
        _check_limits(text)
        return list(yaml.load_all(text, _Loader))
    documents: list[Any] = pickle.loads(_parse_cached(text))
    return documents


@lru_cache(_PARSE_CACHE_SIZE)
def _parse_cached(text: str) -> bytes:
    """Return the pickled documents in `text`.

    The result is cached because two builds share most case files, and pickled so that each caller gets its
    own copy.
    """
    return pickle.dumps(list(yaml.load_all(text, _Loader)))


def format_yaml(value: Any) -> bytes:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100).encode()


def find_line_number(text: str, document_index: int, path: list[str | int]) -> int:
    """Return the line number of the deepest element of `path` that exists in `text`."""
    try:
        node = list(yaml.compose_all(text, _Loader))[document_index]
    except yaml.YAMLError, IndexError:
        return 1
    line: int = node.start_mark.line
    for part in path:
        if isinstance(node, yaml.MappingNode):
            matches = [(key, value) for key, value in node.value if key.value == part]
        elif isinstance(node, yaml.SequenceNode) and isinstance(part, int):
            matches = [(item, item) for item in node.value[part : part + 1]]
        else:
            break
        if not matches:
            break
        line, node = matches[0][0].start_mark.line, matches[0][1]
    return line + 1


def _check_limits(text: str) -> None:
    """Raise if `text` exceeds `MAX_DEPTH` or `MAX_NODES`, counting each alias at its expanded size."""
    node_count = 0
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, node_count))
            sizes[event.anchor] = MAX_NODES  # an alias inside its own anchor expands infinitely
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            sizes[anchor] = node_count - start
        node_count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_collections) > MAX_DEPTH or node_count > MAX_NODES:
            problem = f"the limits are {MAX_DEPTH} levels of nesting and {MAX_NODES:,} values"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]
