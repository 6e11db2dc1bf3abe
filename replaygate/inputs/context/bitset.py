"""Sets of materials as integer bitsets, so that resolution costs about the same for ten or a thousand."""

from collections.abc import Iterable, Iterator


def to_bitset(positions: Iterable[int]) -> int:
    return sum(1 << position for position in positions)


def iter_set_bits(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


class BitsetWeights:
    """An integer weight for each position, stored as bit planes.

    Plane k has the positions whose weight has bit k.
    """

    def __init__(self, weights: list[int]) -> None:
        self._planes = [
            (plane, to_bitset(position for position, weight in enumerate(weights) if weight >> plane & 1))
            for plane in range(max(weights, default=0).bit_length())
        ]

    def sum_weights(self, bits: int) -> int:
        return sum([(bits & members).bit_count() << plane for plane, members in self._planes])


class BitsetCounter:
    """A bit-sliced counter of how many of the added bitsets contain each position."""

    def __init__(self) -> None:
        self._planes: list[int] = []

    def add_bitset(self, bits: int) -> None:
        for plane, members in enumerate(self._planes):
            if not bits:
                return
            self._planes[plane], bits = members ^ bits, members & bits
        if bits:
            self._planes.append(bits)

    def count_members(self, mask: int) -> int:
        """Return the sum of the counts of the positions in `mask`."""
        return sum((members & mask).bit_count() << plane for plane, members in enumerate(self._planes))

    def sum_weights(self, mask: int, weights: BitsetWeights) -> int:
        """Return the sum of count times weight over the positions in `mask`."""
        return sum(weights.sum_weights(members & mask) << plane for plane, members in enumerate(self._planes))
