"""The canonical JSON form of a graph, which docs/graph-format.md describes.

Buffers and variables are numbered as they are met, so the form holds no names and does not depend
on how the graph was built.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tunewright.compiler.errors import InputError
from tunewright.compiler.graph.definitions import Definition, Formula, Graph, Pattern, Routine
from tunewright.compiler.ir import build, loops
from tunewright.compiler.ir.dtypes import BY_SHORT_NAME, SHORT_NAMES
from tunewright.compiler.ir.expr import Buffer, Expr, Op, Var, const
from tunewright.compiler.ir.recursion import recursive
from tunewright.compiler.ir.reducers import REDUCERS, Reduction

Document = dict[str, Any]
Names = tuple[list[str], list[str]]  # of the buffers and of the variables, by number


Reviver = Callable[[Pattern, Sequence[Buffer]], Routine]


@recursive
def encode(graph: Graph, with_statements: bool = True) -> tuple[Document, Names]:
    """A routine's pattern says what it means, so a task's identity leaves its statements out."""
    encoder = _Encoder(with_statements)
    inputs = [encoder.buffer(buffer) for buffer in graph.inputs]
    definitions = [encoder.definition(definition) for definition in graph.definitions]
    document = {
        "buffers": [[SHORT_NAMES[b.dtype], list(b.shape)] for b in encoder.buffers],
        "variables": [var.extent for var in encoder.variables],
        "nodes": encoder.rows,
        "inputs": inputs,
        "const": [n for n, buffer in zip(inputs, graph.inputs) if buffer in graph.constants],
        "definitions": definitions,
        "outputs": [encoder.buffer(buffer) for buffer in graph.outputs],
    }
    if graph.output_shapes is not None:
        document["output_shapes"] = [list(shape) for shape in graph.output_shapes]
    return document, ([b.name for b in encoder.buffers], [v.name for v in encoder.variables])


def decode(document: Document, names: Names | None = None, revive: Reviver | None = None) -> Graph:
    """`revive` makes each routine from its pattern, in place of any statements given."""
    return _Decoder(document, names, revive).graph()


def fingerprint(document: object) -> str:
    text = json.dumps(document, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class _Encoder:
    def __init__(self, with_statements: bool) -> None:
        self._with_statements = with_statements
        self.buffers: dict[Buffer, int] = {}
        self.variables: dict[Var, int] = {}
        self.rows: list[list[Any]] = []
        self._numbers: dict[Expr, int] = {}
        self._digests: dict[Expr, str] = {}

    def buffer(self, buffer: Buffer) -> int:
        return self.buffers.setdefault(buffer, len(self.buffers))

    def variable(self, var: Var) -> int:
        return self.variables.setdefault(var, len(self.variables))

    def definition(self, definition: Definition) -> Document:
        entry: Document = {"outputs": [self.buffer(buffer) for buffer in definition.outputs]}
        if isinstance(definition, Formula):
            entry["axes"] = [self.variable(axis) for axis in definition.axes]
            return entry | {"formula": self.expr(definition.body)}
        if pattern := definition.pattern:
            entry["pattern"] = [
                pattern.kind,
                [*map(self.buffer, pattern.operands)],
                pattern.options,
            ]
        if self._with_statements or not pattern:
            entry["axes"] = [self.variable(axis) for axis in definition.axes]
            entry["routine"] = self.statement(definition.body)
        return entry

    def expr(self, expr: Expr) -> int:
        if expr not in self._numbers:
            attr, args = self._parts(expr)
            numbers = [self.expr(arg) for arg in args]
            self._numbers[expr] = len(self.rows)
            self.rows.append([expr.op.value, SHORT_NAMES[expr.dtype], numbers, attr])
        return self._numbers[expr]

    def statement(self, statement: loops.Stmt) -> list[Any]:
        head: list[Any] = [type(statement).__name__.lower()]
        match statement:
            case loops.For():
                head += [self.variable(statement.var), statement.kind.value]
            case loops.Allocate():
                head += [self.buffer(statement.buffer)]
            case loops.Assign():
                head += [self.buffer(store.buffer) for store in statement.stores]
        expressions = [self.expr(expr) for expr in loops.own_expressions(statement)]
        return [head, expressions, [self.statement(child) for child in loops.children(statement)]]

    def _parts(self, expr: Expr) -> tuple[Any, tuple[Expr, ...]]:
        """The attribute as JSON, and the arguments in canonical order."""
        attr: Any = expr.attribute
        if isinstance(expr, Var):
            attr = self.variable(expr)
        elif isinstance(attr, Buffer):
            attr = self.buffer(attr)
        elif isinstance(attr, Reduction):
            attr = [attr.reducer.name, [self.variable(axis) for axis in attr.axes], attr.member]
        elif isinstance(attr, float):
            attr = attr.hex()
        elif expr.op is Op.SHUFFLE:
            attr = list(attr)
        elif expr.op is Op.AFFINE:
            terms = sorted(zip(attr[0], expr.args), key=lambda t: (t[0], self._digest(t[1])))
            return [[factor for factor, _ in terms], attr[1]], tuple(atom for _, atom in terms)
        return attr, expr.args

    def _digest(self, expr: Expr) -> str:
        if expr not in self._digests:
            attr, args = self._parts(expr)
            row = [expr.op, expr.dtype.name, attr, [*map(self._digest, args)]]
            self._digests[expr] = fingerprint(row)
        return self._digests[expr]


class _Decoder:
    def __init__(self, document: Document, names: Names | None, revive: Reviver | None) -> None:
        self._revive = revive
        self._document = document
        self._buffers = [
            Buffer(names[0][n] if names else f"t{n}", tuple(shape), BY_SHORT_NAME[dtype])
            for n, (dtype, shape) in enumerate(document["buffers"])
        ]
        self._variables = [
            Var(names[1][n] if names else f"i{n}", extent)
            for n, extent in enumerate(document["variables"])
        ]
        self._nodes: list[Expr] = []
        for row in document["nodes"]:
            self._nodes.append(self._node(*row))

    def graph(self) -> Graph:
        shapes = self._document.get("output_shapes")
        return Graph(
            self._some_buffers(self._document["inputs"]),
            frozenset(self._some_buffers(self._document["const"])),
            tuple(map(self._definition, self._document["definitions"])),
            self._some_buffers(self._document["outputs"]),
            shapes and tuple(map(tuple, shapes)),
        )

    def _some_buffers(self, numbers: list[int]) -> tuple[Buffer, ...]:
        return tuple(self._buffers[n] for n in numbers)

    def _node(self, name: str, dtype_name: str, args: list[int], attr: Any) -> Expr:
        op, dtype = Op(name), BY_SHORT_NAME[dtype_name]
        match op:
            case Op.VAR:
                return self._variables[int(attr)]
            case Op.CONST:
                return const(float.fromhex(attr) if dtype.kind == "f" else attr, dtype)
            case Op.LOAD | Op.MASKED_LOAD:
                attr = self._buffers[attr]
            case Op.REDUCE | Op.FOLD:
                axes = tuple(self._variables[n] for n in attr[1])
                attr = Reduction(REDUCERS[attr[0]], axes, attr[2])
            case Op.SHUFFLE:
                attr = tuple(attr)
        return build.make(op, dtype, tuple(self._nodes[n] for n in args), attr)

    def _definition(self, entry: Document) -> Definition:
        outputs = self._some_buffers(entry["outputs"])
        axes = tuple(self._variables[n] for n in entry.get("axes", ()))
        if "formula" in entry:
            return Formula(outputs[0], axes, self._nodes[entry["formula"]])
        if pattern := entry.get("pattern"):
            pattern = Pattern(pattern[0], self._some_buffers(pattern[1]), pattern[2])
        if self._revive and pattern:
            return self._revive(pattern, outputs)
        if self._revive:
            raise InputError("a routine has no pattern")
        return Routine(outputs, axes, self._statement(entry["routine"]), pattern)

    def _statement(self, entry: list[Any]) -> loops.Stmt:
        head, numbers, nested = entry
        values = [self._nodes[n] for n in numbers]
        children = tuple(map(self._statement, nested))
        match head:
            case ["for", var, kind]:
                start, stop = values
                return loops.For(
                    self._variables[var], start, stop, children[0], loops.LoopKind(kind)
                )
            case ["while"]:
                return loops.While(values[0], children[0])
            case ["if"]:
                return loops.branch(values[0], *children)
            case ["allocate", buffer]:
                return loops.Allocate(self._buffers[buffer], children[0])
            case ["assign", *buffers]:
                remaining = iter(values)
                return loops.Assign(tuple(_store(self._buffers[n], remaining) for n in buffers))
        return loops.block(children)


def _store(buffer: Buffer, values: Iterator[Expr]) -> loops.Store:
    indices = tuple(next(values) for _ in buffer.shape)
    return loops.Store(buffer, indices, next(values), next(values))
