"""The sizes that templates offer as the options of a knob."""

from functools import lru_cache

from tunewright.compiler.ir.integers import ceil_div


def powers_of_two(most: int, least: int = 1) -> list[int]:
    """`least`, and its doublings up to `most`."""
    return [least << n for n in range(max(most // least, 1).bit_length())]


def covering(extent: int) -> int:
    """The `most` for powers of two that end with the first to cover the extent."""
    return 2 * extent - 1


@lru_cache(maxsize=4096)
def even_blocks(extent: int, unit: int = 1, smallest: int = 1) -> list[int]:
    """Sizes, in whole units, that cut an extent into nearly equal blocks."""
    units = ceil_div(extent, unit)
    doublings = powers_of_two(2 * units)
    counts = {*doublings, *(3 * count for count in doublings), 5, 7}
    sizes = {ceil_div(units, count) * unit for count in counts}
    return sorted(size for size in sizes if size >= min(smallest, max(sizes)))
