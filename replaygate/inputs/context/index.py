"""An index of a build's materials that reduces a resolution to a few bitset operations."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from itertools import accumulate
from operator import or_

from replaygate.inputs.context.bitset import BitsetWeights, to_bitset
from replaygate.inputs.context.materials import Material, format_coordinate
from replaygate.model.config import Coordinates, Layer

SEPARATOR = "\n\n"


class _Timeline:
    """Maps a timestamp to the bitset of materials whose date is at or before it."""

    def __init__(self, dates: list[datetime]) -> None:
        by_date: dict[datetime, int] = defaultdict(int)
        for position, date in enumerate(dates):
            by_date[date] |= 1 << position
        self._dates = sorted(by_date)
        self._cumulative_bitsets = [0, *accumulate((by_date[date] for date in self._dates), or_)]

    def select_reached(self, timestamp: datetime) -> int:
        return self._cumulative_bitsets[bisect_right(self._dates, timestamp)]


class MaterialIndex:
    """Bitsets over a build's materials.

    Bit positions follow the trimming order: lowest priority first and, for equal priority, last in the text
    first.
    """

    def __init__(self, layers: list[Layer], files: list[Material]) -> None:
        provided = [
            Material(layer.provider, layer, f"provider:{layer.provider}", "", "", {})
            for layer in layers
            if layer.provider
        ]
        rank = {layer.name: number for number, layer in enumerate(layers)}
        in_order = sorted([*files, *provided], key=lambda material: rank[material.layer.name])
        self.materials = sorted(in_order, key=lambda material: -material.priority)[::-1]
        position_by_material = {material: position for position, material in enumerate(self.materials)}
        self.text_order = [position_by_material[material] for material in in_order]
        self.providers = {position_by_material[material]: material for material in provided}
        self.sizes = BitsetWeights([len(material.body) + len(SEPARATOR) for material in self.materials])
        self.active = self._select_materials(lambda material: material.status == "active")
        self.with_text = self._select_materials(lambda material: bool(material.body.strip()))
        self.required = self._select_materials(lambda material: material.layer.required)
        self.select_started = _Timeline([material.valid_from for material in self.materials]).select_reached
        self.select_expired = _Timeline([material.valid_until for material in self.materials]).select_reached
        self.by_layer = dict.fromkeys(rank, 0)
        self.by_name: dict[str, int] = {}
        self.renamed: dict[str, int] = {}
        self._by_coordinate_name: dict[str, int] = defaultdict(int)
        self._by_coordinate_value: dict[tuple[str, str], int] = defaultdict(int)
        for position, material in enumerate(self.materials):
            self._add_material(1 << position, material)
        for position, material in self.providers.items():
            self.by_name.setdefault(material.layer.name, 1 << position)

    def follow_renames(self, baseline_index: MaterialIndex) -> None:
        """Record the materials whose text had another id in `baseline_index`.

        A forbidden text therefore stays forbidden when its file is renamed or copied.
        """
        baseline_materials = {(material.id, material.body.strip()) for material in baseline_index.materials}
        added_by_text: dict[str, int] = defaultdict(int)
        for position, material in enumerate(self.materials):
            if (text := material.body.strip()) and (material.id, text) not in baseline_materials:
                added_by_text[text] |= 1 << position
        for name, text in baseline_materials:
            if text in added_by_text:
                self.renamed[name] = self.renamed.get(name, 0) | added_by_text[text]

    def select_versions(self, material: Material) -> int:
        """Return the bitset of materials with the same id and layer as `material`."""
        return self.by_name[material.id] & self.by_layer[material.layer.name]

    def match_coordinates(self, coordinates: Coordinates) -> tuple[int, int]:
        """Return two bitsets: active materials that `coordinates` does not exclude, and those that need a
        missing coordinate.
        """
        possible, undetermined = self.active, 0
        for name, constrained in self._by_coordinate_name.items():
            if name in coordinates:
                possible &= ~constrained | self._by_coordinate_value.get(
                    (name, format_coordinate(coordinates[name])), 0
                )
            else:
                undetermined |= constrained
        return possible, undetermined

    def _add_material(self, bit: int, material: Material) -> None:
        self.by_layer[material.layer.name] |= bit
        self.by_name[material.id] = self.by_name.get(material.id, 0) | bit
        for name, values in material.when.items():
            self._by_coordinate_name[name] |= bit
            for value in values:
                self._by_coordinate_value[name, value] |= bit

    def _select_materials(self, predicate: Callable[[Material], bool]) -> int:
        return to_bitset(position for position, material in enumerate(self.materials) if predicate(material))
