"""Select and join a build's materials for given coordinates and an evaluation time."""

from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from replaygate.inputs.builds.build import Build
from replaygate.inputs.context.bitset import iter_set_bits
from replaygate.inputs.context.index import SEPARATOR, MaterialIndex
from replaygate.inputs.context.materials import Material, format_coordinate, load_materials
from replaygate.model.config import Coordinates, Layer
from replaygate.model.context_report import State
from replaygate.model.digest import digest_bytes, shorten_id

CHARACTERS_PER_TOKEN = 4


def estimate_tokens(character_count: int) -> int:
    return -(-character_count // CHARACTERS_PER_TOKEN)


@dataclass(frozen=True, slots=True)
class Selection:
    material: Material
    state: State
    reason: str
    rendered: bool = False


@dataclass(eq=False)
class Resolution:
    """The resolved context of a case.

    The sets are bitsets over `index`. The text and the selection reasons are computed lazily.
    """

    index: MaterialIndex
    coordinates: Coordinates
    provided: dict[int, str]
    """The providers' texts, by position."""
    with_text: int
    unknown: int
    expired: int
    """The materials that would apply if they had not expired."""
    rendered: int
    trimmed: int
    tokens: int
    budget: int | None
    missing_providers: list[Layer]
    empty_required_layers: list[Layer]

    @cached_property
    def text(self) -> str:
        positions = (position for position in self.index.text_order if self.rendered >> position & 1)
        return SEPARATOR.join(
            self.provided.get(position, self.index.materials[position].body) for position in positions
        )

    @cached_property
    def digest(self) -> str:
        return digest_bytes(self.text.encode())

    @cached_property
    def selections(self) -> list[Selection]:
        """The selection of every material, in text order."""
        return [self.build_selection(position) for position in self.index.text_order]

    def has_rendered_text(self, name: str) -> bool:
        """Return whether a material called `name` is rendered and not blank."""
        return bool(self.index.by_name.get(name, 0) & self.rendered & self.with_text)

    def select_rendered(self, name: str) -> int:
        """Return the bitset of rendered materials that are called `name`, or were in the baseline."""
        return (self.index.by_name.get(name, 0) | self.index.renamed.get(name, 0)) & self.rendered

    def list_selections(self, bits: int) -> list[Selection]:
        return [self.build_selection(position) for position in iter_set_bits(bits)]

    def build_selection(self, position: int) -> Selection:
        material, bit = self.index.materials[position], 1 << position
        if position in self.provided:
            text = self.provided[position]
            material = replace(material, body=text, revision=shorten_id(digest_bytes(text.encode())))
        return Selection(material, *self._classify_material(material, bit), bool(self.rendered & bit))

    def _classify_material(self, material: Material, bit: int) -> tuple[State, str]:
        if self.trimmed & bit:
            return "trimmed", f"it does not fit the budget of {self.budget} tokens"
        if material.layer.provider:
            has_text = self.rendered & bit
            return (
                ("included", "its provider's text is given") if has_text else ("unknown", "no text is given")
            )
        if self.unknown & bit:
            missing_coordinates = [name for name in material.when if name not in self.coordinates]
            return "unknown", f"the case has no coordinate {', '.join(missing_coordinates)}"
        if self.expired & bit:
            if (self.rendered | self.trimmed) & self.index.select_versions(material) & ~bit:
                return "excluded", "another version of it applies"
            return "stale", f"it expired at {material.valid_until.isoformat()}"
        if self.rendered & bit:
            matched = ", ".join(
                f"{name}={format_coordinate(self.coordinates[name])}" for name in material.when
            )
            return "included", f"it matches {matched}" if matched else "it applies everywhere"
        return "excluded", self._explain_exclusion(material)

    def _explain_exclusion(self, material: Material) -> str:
        if material.status != "active":
            return f"its status is {material.status}"
        for name, expected_values in material.when.items():
            if (
                name in self.coordinates
                and (actual_value := format_coordinate(self.coordinates[name])) not in expected_values
            ):
                return f"{name} is {actual_value}, not {' or '.join(expected_values)}"
        return f"it is valid from {material.valid_from.isoformat()}"


class Resolver:
    def __init__(self, build: Build) -> None:
        self.config = build.config.context
        self.materials = load_materials(build)
        self.index = MaterialIndex(self.config.layers, self.materials)
        self._required_layers = [layer for layer in self.config.layers if layer.required]
        self._coordinate_cache: dict[int, tuple[Coordinates, int, int]] = {}
        self._resolution_cache: dict[object, Resolution] = {}

    def resolve_context(
        self, coordinates: Coordinates, evaluation_time: datetime, providers: dict[str, str]
    ) -> Resolution:
        # Nothing changes between two validity dates, so most cases share one resolution.
        started, expired = (
            self.index.select_started(evaluation_time),
            self.index.select_expired(evaluation_time),
        )
        # Cases share their environment's dict. `_coordinate_cache` holds a reference to it, so its `id()` is
        # never reused.
        key = (id(coordinates), started, expired, *providers.items())
        if (resolution := self._resolution_cache.get(key)) is None:
            resolution = self._resolution_cache[key] = self._compute_resolution(
                coordinates, started, expired, providers
            )
        return resolution

    def _compute_resolution(
        self, coordinates: Coordinates, started: int, expired: int, providers: dict[str, str]
    ) -> Resolution:
        index, budget = self.index, self.config.budget_tokens
        if id(coordinates) not in self._coordinate_cache:
            self._coordinate_cache[id(coordinates)] = (coordinates, *index.match_coordinates(coordinates))
        _, possible, undetermined = self._coordinate_cache[id(coordinates)]
        applicable = possible & started & ~undetermined
        expired &= applicable
        selected, with_text, provided, missing = applicable & ~expired, index.with_text, {}, []
        for position, material in index.providers.items():
            if (text := providers.get(material.id)) is None:
                missing.append(material.layer)
                selected &= ~(1 << position)
            else:
                provided[position] = text
                with_text |= bool(text.strip()) << position
        if expired & index.required:
            selected |= self._select_latest_expired(expired & index.required, selected)
        empty = [
            layer
            for layer in self._required_layers
            if not selected & with_text & index.by_layer[layer.name] and layer not in missing
        ]
        rendered, length = self._fit_budget(selected, provided)
        unknown, tokens = possible & started & undetermined, estimate_tokens(length)
        return Resolution(
            index, coordinates, provided, with_text, unknown, expired, rendered, selected ^ rendered,
            tokens, budget, missing, empty,
        )  # fmt: skip

    def _select_latest_expired(self, expired: int, current: int) -> int:
        """Return the bitset of the latest version of each `expired` material that has no `current` version.

        An expired policy is safer for the agent than none; the gate blocks on it.
        """
        materials, retained = self.index.materials, 0
        while expired:
            versions = self.index.select_versions(materials[expired.bit_length() - 1])
            if not versions & current:
                retained |= 1 << max(
                    iter_set_bits(versions & expired), key=lambda position: materials[position].valid_until
                )
            expired &= ~versions
        return retained

    def _fit_budget(self, selected: int, provided: dict[int, str]) -> tuple[int, int]:
        """Trim the fewest optional materials needed to fit the budget, and return the remaining bitset and
        its text length.
        """
        budget, required, sum_sizes = (
            self.config.budget_tokens,
            self.index.required,
            self.index.sizes.sum_weights,
        )

        def trim_materials(count: int) -> tuple[int, int]:
            retained = selected >> count << count | selected & required
            length = sum_sizes(retained) - len(SEPARATOR)
            for position, text in provided.items():
                length += len(text) * (retained >> position & 1)
            return retained, max(length, 0)

        untrimmed = trim_materials(0)
        if budget is None or untrimmed[1] <= (max_length := budget * CHARACTERS_PER_TOKEN):
            return untrimmed
        # Binary search: trimming `low` exceeds the budget, and trimming `high` either fits or is the maximum
        # possible.
        low, high, best = 0, selected.bit_length(), None
        while high - low > 1:
            middle = (low + high) // 2
            if (result := trim_materials(middle))[1] <= max_length:
                high, best = middle, result
            else:
                low = middle
        return best or trim_materials(high)
