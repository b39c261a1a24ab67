"""The answer that every candidate is held to."""

import math
from collections.abc import Sequence

import numpy as np

from tunewright.compiler import interpreter
from tunewright.compiler.caching import cached_property
from tunewright.compiler.cpu.target import CpuTarget
from tunewright.compiler.dtypes import F16, F32, F64, Array
from tunewright.compiler.graph import Definition, Formula, Graph, Routine
from tunewright.compiler.ir.expr import Buffer, Op, walk
from tunewright.compiler.ir.reducers import PROD, SUM
from tunewright.compiler.kernel import Kernel
from tunewright.compiler.schedule import Schedule
from tunewright.compiler.signature import Signature

TOLERANCES = {F16: 2e-3, F32: 1e-5, F64: 2e-14}


def evaluate(graph: Graph, inputs: Sequence[Array], nudges: bool = False) -> list[Array]:
    """The outputs, from the unscheduled definitions."""
    arrays = dict(zip(graph.inputs, inputs))
    for position, definition in enumerate(graph.definitions):
        if isinstance(definition, Formula):
            arrays[definition.buffer] = interpreter.evaluate(definition, arrays, nudges)
        else:
            arrays.update(zip(definition.outputs, _run_plainly(definition, arrays)))
        needed = {buffer for later in graph.definitions[position + 1 :] for buffer in later.reads}
        arrays = {b: array for b, array in arrays.items() if b in needed or b in graph.outputs}
    return [arrays[buffer] for buffer in graph.outputs]


class Reference:
    def __init__(self, graph: Graph, inputs: Sequence[Array]) -> None:
        self._graph = graph
        self._inputs = inputs
        self._is_exact = not any(map(_rounds_freely, graph.definitions))
        self.outputs = evaluate(graph, inputs)
        self._finite = [np.isfinite(output) for output in self.outputs]
        self._sizes = [_norm(out[finite]) for out, finite in zip(self.outputs, self._finite)]

    @property
    def is_telling(self) -> bool:
        """NaNs everywhere would let a wrong kernel pass."""
        return all(2 * np.count_nonzero(finite) >= finite.size for finite in self._finite)

    def poison(self, outputs: Sequence[Array]) -> None:
        """Fill arrays with what is wrong at every element."""
        for output, expected, finite in zip(outputs, self.outputs, self._finite):
            if output.dtype.kind != "f":
                np.invert(expected, out=output)
            else:
                output.fill(np.nan)
                if not finite.all():
                    output[~finite] = 0

    def fault(self, outputs: Sequence[Array]) -> str:
        """What is wrong with the outputs, or nothing."""
        faults = (self._fault(number, output) for number, output in enumerate(outputs))
        several = len(outputs) > 1
        return next(
            (f"output {n}: " * several + fault for n, fault in enumerate(faults) if fault), ""
        )

    @cached_property
    def _nudged(self) -> list[Array]:
        """Where sums cancel or errors are magnified, the fixed tolerance is too narrow."""
        return evaluate(self._graph, self._inputs, nudges=True)

    def _fault(self, number: int, output: Array) -> str:
        expected, finite = self.outputs[number], self._finite[number]
        if self._is_exact or output.dtype.kind != "f":
            if np.array_equal(output, expected):
                return ""
            wrong = (output != expected) & ((output == output) | (expected == expected))
            # A float that was rounded another way may tip a comparison.
            tipped = 0 if self._is_exact else np.count_nonzero(self._nudged[number] != expected)
            return _first(wrong, output, expected) if np.count_nonzero(wrong) > tipped else ""
        allowed = TOLERANCES[output.dtype] * self._sizes[number]
        with np.errstate(all="ignore"):
            if _norm(output - expected) <= allowed:
                return ""
            same = (output == expected) | ((output != output) & (expected != expected))
            if (wrong := ~same & ~(finite & np.isfinite(output))).any():
                return _first(wrong, output, expected)
            error = _norm((output - expected)[finite])
            if error <= allowed or error <= _norm(
                np.nan_to_num(self._nudged[number] - expected, posinf=0, neginf=0)
            ):
                return ""
        return f"relative error {error / (self._sizes[number] or math.ulp(0)):.2g}"


def _first(wrong: Array, output: Array, expected: Array) -> str:
    at = np.unravel_index(np.argmax(wrong), wrong.shape)
    return (
        f"{np.count_nonzero(wrong)} of {wrong.size} elements differ; "
        f"{list(map(int, at))} is {output[at]}, not {expected[at]}"
    )


def _norm(values: Array) -> float:
    flat = values.reshape(-1)
    with np.errstate(all="ignore"):
        quick = float(np.dot(flat, flat)) if flat.dtype in (F32, F64) else 0.0
        if 1e-30 < quick < math.inf or not flat.size:
            return math.sqrt(quick)
        wide = flat.astype(F64)
        scale = float(np.abs(wide).max())
        return scale * float(np.linalg.norm(wide / scale)) if scale else 0.0


def _rounds_freely(definition: Definition) -> bool:
    if isinstance(definition, Routine):
        return bool(
            definition.pattern
            and definition.pattern.kind == "csr"
            and definition.outputs[0].dtype.kind == "f"
        )
    return any(
        expr.dtype.kind == "f"
        and (expr.op is Op.CALL or (expr.op is Op.REDUCE and expr.attr.reducer in (SUM, PROD)))
        for expr in walk(definition.body)
    )


def _run_plainly(routine: Routine, arrays: dict[Buffer, Array]) -> Sequence[Array]:
    """Statements are too slow to interpret, so they are compiled as they stand."""
    graph = Graph(tuple(routine.reads), frozenset(), (routine,), routine.outputs)
    target = CpuTarget.named()
    results = Kernel(target, Signature.of(graph), target.compile(Schedule(graph)))(
        *(arrays[b] for b in graph.inputs)
    )
    return results if isinstance(results, tuple) else [results]
