"""Resolve names to their definitions through imports, re-exports and inheritance.

Files are parsed on demand.
"""

import ast
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from posixpath import dirname, join

from replaygate.gate.source_change.analysis.modules import (
    DefinitionNode,
    ImportNode,
    ParsedModule,
    get_alias_name,
    get_last_name,
)

INIT_FILE_NAME = "__init__.py"
_EMPTY_BASES = {"object", "ABC", "Generic", "Protocol"}
_MAX_RESOLUTION_DEPTH = 20  # Terminates the resolution of import cycles.


@dataclass(frozen=True)
class SymbolTarget:
    """A symbol, or a module if `name` is empty."""

    path: str
    name: str = ""
    exists: bool = True
    is_certain: bool = True
    """False if the name could resolve differently at runtime."""
    is_instance: bool = False
    """Whether this is an instance of the class, or a member accessed through one."""

    @property
    def symbol(self) -> str:
        return f"{self.path}:{self.name}" if self.name else self.path


class SymbolIndex:
    def __init__(
        self,
        files: Mapping[str, bytes],
        deleted_paths: Iterable[str] = (),
        shared_index: SymbolIndex | None = None,
    ) -> None:
        """Index the Python sources in `files`.

        Imports of `deleted_paths` resolve to targets that do not exist. The cache of parsed modules is shared
        with `shared_index`.
        """
        self.sources = {path: data for path, data in files.items() if path.endswith(".py")}
        self._deleted_paths = {path for path in deleted_paths if path.endswith(".py")}
        self._modules: dict[tuple[str, bytes], ParsedModule] = shared_index._modules if shared_index else {}
        self._directories = {
            directory for path in self.sources for directory in _iter_parent_directories(path)
        }
        self._packages = {
            dirname(path) for path in (*self.sources, *self._deleted_paths) if path.endswith(INIT_FILE_NAME)
        }
        self._package_roots = sorted(
            {self.get_import_root(join(package, INIT_FILE_NAME)) for package in self._packages}
        )

    def get_module(self, path: str) -> ParsedModule:
        key = path, self.sources.get(path, b"")
        if key not in self._modules:
            self._modules[key] = ParsedModule(*key)
        return self._modules[key]

    def get_node(self, target: SymbolTarget) -> ast.stmt | None:
        return self.get_module(target.path).get_node(target.name)

    def iter_modules_containing(self, names: Iterable[str]) -> Iterator[ParsedModule]:
        encoded_names = {name.encode() for name in names}
        for path, source in self.sources.items():
            if any(name in source for name in encoded_names):
                yield self.get_module(path)

    def get_import_root(self, path: str) -> str:
        """Return the directory that must be on `sys.path` to import `path`."""
        packages = [directory for directory in _iter_parent_directories(path) if directory in self._packages]
        if packages:
            return dirname(packages[-1])
        return "src" if path.startswith("src/") else dirname(path)

    def get_dotted_name(self, path: str, root: str | None = None) -> str:
        relative_path = path.removeprefix(self.get_import_root(path) if root is None else root).strip("/")
        return re.sub(r"(/?__init__)?\.py$", "", relative_path).replace("/", ".")

    def locate_module(self, dotted_name: str, importer: str, level: int = 0) -> SymbolTarget | None:
        """Return the project module that `importer` imports as `dotted_name`, or None if external."""
        top, relative = dotted_name.partition(".")[0], dotted_name.replace(".", "/")
        if level:
            return self._find_module("/".join([*importer.split("/")[:-level], relative]).strip("/"))
        if top in sys.stdlib_module_names:
            return None
        owners = [root for root in self._package_roots if join(root, top) in self._packages]
        roots = [self.get_import_root(importer), "", "src", *(owners if len(owners) == 1 else ())]
        candidates = [target for root in roots if (target := self._find_module(join(root, relative)))]
        return min(candidates, key=lambda t: (not t.exists, t.path not in self.sources), default=None)

    def _find_module(self, stem: str) -> SymbolTarget | None:
        paths = (join(stem, INIT_FILE_NAME), f"{stem}.py")
        for path in paths:
            if path in self.sources:
                return SymbolTarget(path)
        if stem in self._directories:
            return SymbolTarget(paths[0])
        return next((SymbolTarget(path, exists=False) for path in paths if path in self._deleted_paths), None)

    def resolve_import(
        self, path: str, node: ImportNode, alias: ast.alias, depth: int = 0
    ) -> SymbolTarget | None:
        """Return the target that `alias` of the import statement `node` is bound to."""
        if isinstance(node, ast.Import):
            return self.locate_module(alias.name if alias.asname else get_alias_name(alias), path)
        module = self.locate_module(node.module or "", path, node.level)
        if module is None or not module.exists or alias.name == "*":
            return module
        if module.path == path:
            return self._find_submodule(module, alias.name)
        return self.resolve_member(module, alias.name, depth + 1)

    def resolve_member(self, owner: SymbolTarget, name: str, depth: int = 0) -> SymbolTarget | None:
        if depth > _MAX_RESOLUTION_DEPTH or not owner.exists:
            return None
        if not owner.name:
            resolved = self._resolve_module_member(owner, name, depth)
        elif isinstance(node := self.get_node(owner), ast.ClassDef):
            resolved = self._resolve_class_member(owner, name, depth)
        elif isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Call):
            instance = self.to_instance(self.resolve_expression(owner.path, node.value.func, depth + 1))
            resolved = instance and self.resolve_member(instance, name, depth + 1)
        else:
            return None
        return replace(resolved, is_certain=False) if resolved and not owner.is_certain else resolved

    def resolve_expression(self, path: str, node: ast.expr, depth: int = 0) -> SymbolTarget | None:
        """Resolve the dotted name `node` in the module scope of `path`."""
        if isinstance(node, ast.Name):
            return self.resolve_member(SymbolTarget(path), node.id, depth)
        if isinstance(node, ast.Attribute) and (owner := self.resolve_expression(path, node.value, depth)):
            return self.resolve_member(owner, node.attr, depth)
        return None

    def to_instance(self, target: SymbolTarget | None) -> SymbolTarget | None:
        if target and not target.is_instance and isinstance(self.get_node(target), ast.ClassDef):
            return replace(target, is_instance=True)
        return None

    def resolve_bases(self, owner: SymbolTarget, depth: int = 0) -> list[SymbolTarget | None]:
        """Return the base classes of `owner`, with None for each base outside the project."""
        bases = [
            b for b in getattr(self.get_node(owner), "bases", ()) if get_last_name(b) not in _EMPTY_BASES
        ]
        unsubscripted_bases = (base.value if isinstance(base, ast.Subscript) else base for base in bases)
        resolved = (self.resolve_expression(owner.path, base, depth + 1) for base in unsubscripted_bases)
        return [t if t and t.exists and t.symbol != owner.symbol else None for t in resolved]

    def _find_submodule(self, package: SymbolTarget, name: str) -> SymbolTarget | None:
        return (
            self._find_module(join(dirname(package.path), name))
            if package.path.endswith(INIT_FILE_NAME)
            else None
        )

    def _resolve_module_member(self, owner: SymbolTarget, name: str, depth: int) -> SymbolTarget | None:
        module = self.get_module(owner.path)
        if nodes := module.symbols.get(name):
            resolved = self._follow_binding(module, name, nodes[-1], depth)
            return replace(resolved, is_certain=False) if resolved and len(nodes) > 1 else resolved
        submodule = self._find_submodule(owner, name)
        if submodule and submodule.exists:
            return submodule
        is_certain = module.path in self.sources and not module.may_bind_dynamically(name)
        for star in module.symbols.get("*", ()):
            assert isinstance(star, ast.ImportFrom)
            source = self.locate_module(star.module or "", module.path, star.level)
            if source is None:
                is_certain = False
            elif name in (self.get_module(source.path).exported_names or [name]):
                resolved = self.resolve_member(source, name, depth + 1)
                if resolved is None or resolved.exists:
                    return resolved
        return SymbolTarget(module.path, name, exists=False, is_certain=is_certain)

    def _follow_binding(
        self, module: ParsedModule, name: str, node: ast.stmt, depth: int
    ) -> SymbolTarget | None:
        if isinstance(node, ImportNode):
            alias = next(alias for alias in node.names if get_alias_name(alias) == name)
            return self.resolve_import(module.path, node, alias, depth)
        if isinstance(node, ast.Assign):
            aliased = self.resolve_expression(module.path, node.value, depth + 1)
            if aliased and isinstance(self.get_node(aliased), DefinitionNode):
                return aliased
        return SymbolTarget(module.path, name)

    def _resolve_class_member(self, owner: SymbolTarget, name: str, depth: int) -> SymbolTarget | None:
        module, dotted = self.get_module(owner.path), f"{owner.name}.{name}"
        if nodes := module.symbols.get(dotted):
            return SymbolTarget(owner.path, dotted, is_certain=len(nodes) == 1, is_instance=owner.is_instance)
        is_certain = not module.may_bind_dynamically(name) and not hasattr(object, name)
        bases = self.resolve_bases(owner, depth)
        for base in bases:
            resolved = base and self.resolve_member(
                replace(base, is_instance=owner.is_instance), name, depth + 1
            )
            # With several bases, the method resolution order may differ from this one.
            if resolved and resolved.exists:
                return replace(resolved, is_certain=resolved.is_certain and len(bases) == 1)
            is_certain = is_certain and resolved is not None and resolved.is_certain
        return SymbolTarget(
            owner.path, dotted, exists=False, is_certain=is_certain, is_instance=owner.is_instance
        )


def _iter_parent_directories(path: str) -> Iterator[str]:
    while path := dirname(path):
        yield path
