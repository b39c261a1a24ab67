"""Stages that can run together a row at a time, as those of a softmax can."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tunewright.compiler.analysis.regions import region
from tunewright.compiler.graph.definitions import Definition, Formula, Graph
from tunewright.compiler.ir import affine, build
from tunewright.compiler.ir.expr import Expr, Var


class Chain(NamedTuple):
    members: list[Formula]  # the last is the one that the others are computed in
    rows: list[Var]  # those of its axes along which no work is shared


def chain_into(root: Formula, graph: Graph, may_join: Callable[[Formula], bool]) -> Chain:
    """The longest chain, where a row is all of the root, or one line along an axis."""
    choices = [
        [axis for axis in root.axes if axis is not along] for along in (None, *root.axes[::-1])
    ]
    chains = [_chain(root, rows, graph, may_join) for rows in choices if rows]
    return max(chains, key=lambda chain: len(chain.members), default=Chain([root], []))


def _chain(
    root: Formula, rows: list[Var], graph: Graph, may_join: Callable[[Formula], bool]
) -> Chain:
    members, reads = [root], list(root.loads)
    earlier: Sequence[Definition] = graph.definitions[: graph.definitions.index(root)]
    for producer in reversed(earlier):
        if not isinstance(producer, Formula) or producer.buffer in graph.outputs:
            continue
        own = [load.args for load in reads if load.buffer is producer.buffer]
        if not own or not may_join(producer):
            continue
        if any(
            producer.buffer in other.reads and other not in members for other in graph.definitions
        ):
            continue
        spans = region(producer.buffer, own, set(rows))
        if (
            math.prod([*(s.extent for s in spans), *(r.extent for r in rows)])
            <= producer.buffer.size
        ):
            position: dict[Var, Expr] = {
                axis: affine.linear([(span.start, 1), (Var(axis.name, span.extent), 1)])
                for axis, span in zip(producer.axes, spans)
            }
            reads += map(build.substituter(position), producer.loads)
            members.insert(0, producer)
    return Chain(members, rows)
