"""The ways in which a product on a CPU can read an operand."""

from enum import StrEnum, auto
from typing import NamedTuple


class CopyKind(StrEnum):
    NONE = auto()  # the operand is read as it is
    PACKED = auto()  # in the order in which the tiles read it
    PADDED = auto()  # an image with its padding written out
    CHANNELS_LAST = auto()  # and with its dimensions in another order, too


class Packing(NamedTuple):
    copy: CopyKind
    is_whole: bool = False  # otherwise each block copies the part that it reads

    @classmethod
    def whole_or_by_block(cls, copy: CopyKind) -> list["Packing"]:
        return [cls(copy, is_whole=True), cls(copy, is_whole=False)]


IN_PLACE = Packing(CopyKind.NONE)
PACKED_WHOLE, PACKED_BY_BLOCK = Packing.whole_or_by_block(CopyKind.PACKED)

# The values of the knobs "pack_rows" and "pack_columns".
PACKINGS = {
    "none": IN_PLACE,
    "whole": PACKED_WHOLE,
    "block": PACKED_BY_BLOCK,
    "padded whole": Packing(CopyKind.PADDED, is_whole=True),
    "padded block": Packing(CopyKind.PADDED, is_whole=False),
    "turned whole": Packing(CopyKind.CHANNELS_LAST, is_whole=True),
    "turned block": Packing(CopyKind.CHANNELS_LAST, is_whole=False),
}
PACKING_NAMES = {packing: name for name, packing in PACKINGS.items()}
