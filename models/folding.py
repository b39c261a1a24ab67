"""Operators on constants, evaluated while a model is imported.

The interpreter runs the very formulas that a kernel would be compiled from, so a folded value has
no meaning of its own that could differ from the one at run time.
"""

from collections.abc import Mapping, Sequence

from tunewright.compiler.graph.definitions import Formula
from tunewright.compiler.graph.interpreter import evaluate
from tunewright.compiler.ir.dtypes import Array
from tunewright.compiler.language.declared import Declared
from tunewright.compiler.language.tensor import Tensor
from tunewright.compiler.language.tracing import trace


def fold(results: Sequence[Tensor], constants: Mapping[Declared, Array]) -> list[Array] | None:
    """The results, given each placeholder's value. None if one needs a routine, such as a sort."""
    graph = trace([Tensor(buffer) for buffer in constants], results)
    arrays = dict(zip(graph.inputs, constants.values()))
    for definition in graph.definitions:
        if not isinstance(definition, Formula):
            return None
        arrays[definition.buffer] = evaluate(definition, arrays)
    return [arrays[buffer] for buffer in graph.outputs]
