"""Loads and stores of any shape: scalar, contiguous, strided, scattered or masked."""

from collections.abc import Sequence
from typing import NamedTuple

from tunewright.compiler.ir.dtypes import BOOL, DType
from tunewright.compiler.llvm.text import (
    Function,
    Value,
    i32,
    i64,
    suffix_of,
    type_of,
    vector_of,
    zeros,
)

# LLVM's AArch64 backend ends the process on storing one that was cut down from 64-bit lanes.
_FATAL_TO_STORE = vector_of("i8", 3)


class Place(NamedTuple):
    """The addresses of some lanes: a pointer, and in elements from it either steps or offsets."""

    dtype: DType
    pointer: Value
    lanes: int = 1
    steps: tuple[int, ...] = (0,)
    offsets: Value | None = None
    alignment: int = 0  # in bytes, where more than an element's is certain

    @property
    def element(self) -> str:
        return element_of(self.dtype)

    @property
    def type(self) -> str:
        """Of all the lanes, in memory."""
        return vector_of(self.element, self.lanes)

    @property
    def is_contiguous(self) -> bool:
        return self.offsets is None and self.steps == tuple(range(self.lanes))


def element_of(dtype: DType) -> str:
    """The type in memory."""
    return "i8" if dtype == BOOL else type_of(dtype)


def advance(code: Function, pointer: Value, element: str, offset: Value | int) -> Value:
    """The pointer, that many elements further."""
    if offset == 0:
        return pointer
    step = i64(offset) if isinstance(offset, int) else offset
    return code.let(pointer.type, f"getelementptr {element}, {pointer}, {step}")


def load(code: Function, place: Place, mask: Value | None = None) -> Value:
    type = place.type
    size = place.dtype.itemsize
    if mask is None and place.is_contiguous:
        value = code.let(type, f"load {type}, {place.pointer}, align {place.alignment or size}")
    elif mask is not None and place.is_contiguous and place.lanes > 1:
        name = f"llvm.masked.load.{suffix_of(place.dtype, place.lanes)}.p0"
        value = code.call(type, name, place.pointer, i32(size), mask, zeros(type))
    else:
        scalars = [
            code.let(place.element, f"load {place.element}, {pointer}, align {size}")
            for pointer in _lane_pointers(code, place, mask)
        ]
        value = code.vector(scalars)
    return code.compare("icmp ne", value, zeros(type)) if place.dtype == BOOL else value


def store(code: Function, place: Place, value: Value, mask: Value | None = None) -> None:
    value = code.convert("zext", value, place.type)  # booleans become bytes
    size = place.dtype.itemsize
    if mask is None and place.is_contiguous and value.type != _FATAL_TO_STORE:
        code.do(f"store {value}, {place.pointer}, align {place.alignment or size}")
    elif mask is not None and place.is_contiguous and place.lanes > 1:
        name = f"llvm.masked.store.{suffix_of(place.dtype, place.lanes)}.p0"
        code.call("void", name, value, place.pointer, i32(size), mask)
    else:
        for lane, pointer in enumerate(_lane_pointers(code, place, mask)):
            code.do(f"store {code.lane(value, lane)}, {pointer}, align {size}")


def _lane_pointers(code: Function, place: Place, mask: Value | None) -> list[Value]:
    """A lane that is masked off points at a spare slot, which takes no branch."""
    offsets: Sequence[Value | int] = place.steps
    if place.offsets is not None:
        offsets = [code.lane(place.offsets, lane) for lane in range(place.lanes)]
    pointers = [advance(code, place.pointer, place.element, offset) for offset in offsets]
    if mask is None:
        return pointers
    spare = code.let_at_entry("ptr", "alloca i64")
    code.entry.append(f"  store i64 0, {spare}")
    return [
        code.select(code.lane(mask, lane), code.convert("addrspacecast", pointer, "ptr"), spare)
        for lane, pointer in enumerate(pointers)
    ]
