"""Loads and stores of any shape: scalar, contiguous, strided, scattered or masked."""

from typing import NamedTuple

from tunewright.compiler.ir.dtypes import BOOL, DType
from tunewright.compiler.llvm.text import Function, Value, type_of, vector_of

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
    def is_contiguous(self) -> bool:
        return self.offsets is None and self.steps == tuple(range(self.lanes))


def element_of(dtype: DType) -> str:
    """The type in memory."""
    return "i8" if dtype == BOOL else type_of(dtype)


def advance(code: Function, pointer: Value, element: str, offset: Value | int) -> Value:
    if offset == 0:
        return pointer
    step = f"i64 {offset}" if isinstance(offset, int) else offset
    return code.let(pointer.type, f"getelementptr {element}, {pointer}, {step}")


def load(code: Function, place: Place, mask: Value | None = None) -> Value:
    type, size = vector_of(place.element, place.lanes), place.dtype.itemsize
    if mask is not None and place.is_contiguous and place.lanes > 1:
        name = f"llvm.masked.load.{_overload(place)}"
        value = code.call(type, name, place.pointer, Value("i32", str(size)), mask, _zeros(type))
    elif place.is_contiguous and mask is None:
        value = code.let(type, f"load {type}, {place.pointer}, align {place.alignment or size}")
    else:
        pointers = _lane_pointers(code, place, mask)
        value = code.gathered(
            [code.let(place.element, f"load {place.element}, {p}, align {size}") for p in pointers]
        )
    return code.compare("icmp ne", value, _zeros(type)) if place.dtype == BOOL else value


def store(code: Function, place: Place, value: Value, mask: Value | None = None) -> None:
    value = code.convert("zext", value, vector_of(place.element, place.lanes))
    size = place.dtype.itemsize
    if mask is not None and place.is_contiguous and place.lanes > 1:
        name = f"llvm.masked.store.{_overload(place)}"
        code.call("void", name, value, place.pointer, Value("i32", str(size)), mask)
    elif place.is_contiguous and mask is None and value.type != _FATAL_TO_STORE:
        code.do(f"store {value}, {place.pointer}, align {place.alignment or size}")
    else:
        for number, pointer in enumerate(_lane_pointers(code, place, mask)):
            code.do(f"store {code.lane(value, number)}, {pointer}, align {size}")


def _lane_pointers(code: Function, place: Place, mask: Value | None) -> list[Value]:
    """A lane that is masked off points at a spare slot, which takes no branch."""
    offsets = (
        place.steps
        if place.offsets is None
        else [code.lane(place.offsets, n) for n in range(place.lanes)]
    )
    pointers = [advance(code, place.pointer, place.element, offset) for offset in offsets]
    if mask is None:
        return pointers
    spare = code.let_first("ptr", "alloca i64")
    code.entry.append(f"  store i64 0, {spare}")
    return [
        code.select(code.lane(mask, n), code.convert("addrspacecast", pointer, "ptr"), spare)
        for n, pointer in enumerate(pointers)
    ]


def _overload(place: Place) -> str:
    element = f"{'f' if place.dtype.kind == 'f' else 'i'}{8 * place.dtype.itemsize}"
    return f"v{place.lanes}{element}.p0"


def _zeros(type: str) -> Value:
    return Value(type, "zeroinitializer")
