"""Writing LLVM IR as text, which is many times quicker than through a builder's objects."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from tunewright.compiler.ir.dtypes import BOOL, F16, DType, Number

_FLOATS = {2: "half", 4: "float", 8: "double"}


@cache
def type_of(dtype: DType, lanes: int = 1) -> str:
    """The type in registers."""
    bits = 1 if dtype == BOOL else 8 * dtype.itemsize
    return vector_of(_FLOATS[dtype.itemsize] if dtype.kind == "f" else f"i{bits}", lanes)


def vector_of(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


@cache
def suffix_of(dtype: DType, lanes: int) -> str:
    """How the name of an intrinsic spells the type."""
    element = f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"
    return element if lanes == 1 else f"v{lanes}{element}"


class Value(NamedTuple):
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def constant(number: Number, dtype: DType, lanes: int = 1) -> Value:
    if dtype == F16:
        text = f"0xH{np.float16(number).view(np.uint16):04X}"
    elif dtype.kind == "f":
        text = f"0x{struct.pack('>d', number).hex()}"
    else:
        text = str(int(number))
    return Value(type_of(dtype, lanes), text if lanes == 1 else f"splat ({type_of(dtype)} {text})")


def constant_vector(element: str, numbers: Sequence[int]) -> Value:
    listed = ", ".join([f"{element} {number}" for number in numbers])
    return Value(f"<{len(numbers)} x {element}>", f"<{listed}>")


class Module:
    def __init__(self) -> None:
        self.parts: dict[str, None] = {}

    def add(self, text: str) -> None:
        """Add a definition or a declaration, unless it is there already."""
        self.parts[text] = None

    def __str__(self) -> str:
        return "\n".join(self.parts)


@dataclass
class InsertionPoint:
    """Lines that are being written, and the block that they have reached."""

    block: str
    lines: list[str]


class Function:
    """The body of a function, written from top to bottom."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.entry: list[str] = []  # what must come before all else, such as allocas
        self.insertion_point = InsertionPoint("body", ["body:"])
        self._count = 0

    def fresh(self, stem: str = "v") -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def do(self, instruction: str) -> None:
        self.insertion_point.lines.append(f"  {instruction}")

    def let(self, type: str, instruction: str) -> Value:
        self._count += 1
        self.insertion_point.lines.append(f"  %v{self._count} = {instruction}")
        return Value(type, f"%v{self._count}")

    def let_first(self, type: str, instruction: str) -> Value:
        name = f"%{self.fresh()}"
        self.entry.append(f"  {name} = {instruction}")
        return Value(type, name)

    def binary(self, instruction: str, a: Value, b: Value) -> Value:
        return self.let(a.type, f"{instruction} {a.type} {a.name}, {b.name}")

    def compare(self, instruction: str, a: Value, b: Value) -> Value:
        flags = f"{a.type.partition(' x ')[0]} x i1>" if a.type[0] == "<" else "i1"
        return self.let(flags, f"{instruction} {a}, {b.name}")

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        return self.let(a.type, f"select {condition}, {a}, {b}")

    def convert(self, instruction: str, value: Value, type: str) -> Value:
        return value if value.type == type else self.let(type, f"{instruction} {value} to {type}")

    def call(self, type: str, name: str, *arguments: Value, declare: bool = True) -> Value:
        if declare:
            self.module.add(f"declare {type} @{name}({', '.join([a.type for a in arguments])})")
        instruction = f"call {type} @{name}({', '.join(map(str, arguments))})"
        if type != "void":
            return self.let(type, instruction)
        self.do(instruction)
        return Value(type, "")

    def lane(self, vector: Value, number: int) -> Value:
        if vector.type[0] != "<":
            return vector
        element = vector.type.partition(" x ")[2][:-1]
        return self.let(element, f"extractelement {vector}, i32 {number}")

    def gathered(self, scalars: Sequence[Value]) -> Value:
        if len(scalars) == 1:
            return scalars[0]
        vector = Value(vector_of(scalars[0].type, len(scalars)), "poison")
        for number, scalar in enumerate(scalars):
            vector = self.let(vector.type, f"insertelement {vector}, {scalar}, i32 {number}")
        return vector

    def splat(self, scalar: Value, lanes: int) -> Value:
        type = vector_of(scalar.type, lanes)
        if scalar.name[0] != "%":
            return Value(type, f"splat ({scalar})")
        first = self.let(type, f"insertelement {type} poison, {scalar}, i32 0")
        return self.let(
            type, f"shufflevector {first}, {type} poison, <{lanes} x i32> zeroinitializer"
        )

    def shuffle(self, vectors: Sequence[Value], picks: Sequence[int]) -> Value:
        first = vectors[0]
        if first.type[0] != "<":
            return self.gathered([vectors[pick] for pick in picks])
        count, _, element = first.type[1:-1].partition(" x ")
        if len(picks) == 1:
            return self.lane(vectors[picks[0] // int(count)], picks[0] % int(count))
        second = vectors[1] if len(vectors) > 1 else Value(first.type, "poison")
        mask = constant_vector("i32", picks)
        return self.let(vector_of(element, len(picks)), f"shufflevector {first}, {second}, {mask}")

    def start(self, label: str) -> None:
        self.insertion_point.lines.append(f"{label}:")
        self.insertion_point.block = label

    def jump(self, label: str) -> str:
        """Returns the block that ends here."""
        self.do(f"br label %{label}")
        return self.insertion_point.block

    def fork(self, condition: Value, then: str, otherwise: str, is_rare: bool = False) -> str:
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if is_rare else ""
        self.do(f"br {condition}, label %{then}, label %{otherwise}{weights}")
        return self.insertion_point.block

    def merge(self, arrivals: Iterable[tuple[Value, str]]) -> Value:
        arrivals = list(arrivals)
        type = arrivals[0][0].type
        return self.let(type, f"phi {type} {', '.join(f'[{v.name}, %{at}]' for v, at in arrivals)}")

    @contextmanager
    def loop(self, start: Value, stop: Value, state: list[Value] | None = None) -> Iterator[Value]:
        """A loop that runs at least once. The body replaces the members of `state` in place.

        The insertion_point before it stays open until it ends, so that code can still be put there.
        """
        state = [] if state is None else state
        head, done = self.fresh("loop"), self.fresh("done")
        before, body = self.insertion_point, InsertionPoint(head, [])
        initial = [start, *state]
        counter, *state[:] = carried = [Value(value.type, f"%{self.fresh()}") for value in initial]
        self.insertion_point = body
        yield counter
        following = self.binary("add nsw", counter, Value(counter.type, "1"))
        latch = self.fork(self.compare("icmp slt", following, stop), head, done)
        self.insertion_point = before
        entry = self.jump(head)
        self.start(head)
        for phi, first, later in zip(carried, initial, [following, *state]):
            self.do(
                f"{phi.name} = phi {phi.type} [{first.name}, %{entry}], [{later.name}, %{latch}]"
            )
        before.lines += body.lines
        self.start(done)

    def finish(self, header: str, ending: str = "  ret void") -> None:
        lines = [
            f"define {header} {{",
            "entry:",
            *self.entry,
            "  br label %body",
            *self.insertion_point.lines,
        ]
        self.module.add("\n".join([*lines, ending, "}"]))
