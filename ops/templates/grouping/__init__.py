"""Which stages are computed together. It is decided here alone, from structure, for a task and for
a model alike.

A producer is inlined into its readers, or computed a few rows at a time inside the last stage of a
chain, or stored whole.
"""

from collections.abc import Callable
from typing import NamedTuple

from tunewright.compiler.graph.definitions import Definition, Formula, Graph
from tunewright.compiler.rewrites.coalescing import coalesce
from tunewright.ops.templates.grouping.chains import Chain, chain_into
from tunewright.ops.templates.grouping.inlining import Fusion, inline_producers


class Group(NamedTuple):
    """One nest of loops."""

    root: Definition
    chain: Chain | None = None  # where other stages are computed inside the root


class Grouping(NamedTuple):
    graph: Graph  # without the stages that were inlined
    groups: list[Group]  # each after those that it reads
    alternatives: list[Fusion]  # the other settings that would group it differently


def grouped(
    graph: Graph,
    fusion: Fusion = Fusion.BALANCED,
    suits: Callable[[Chain], bool] = lambda _: True,
) -> Grouping:
    """`suits` says which chains a target's templates can run."""
    inlined, alternatives = inline_producers(graph, fusion)
    graph = coalesce(inlined)
    groups = []
    chained: set[Definition] = set()
    for root in reversed(graph.definitions):
        if root in chained:
            continue
        chain = chain_into(root, graph) if isinstance(root, Formula) else None
        if chain and suits(chain):
            chained.update(chain.members)
            groups.append(Group(root, chain))
        else:
            groups.append(Group(root))
    return Grouping(graph, groups[::-1], alternatives)
