"""A nest with bound loops becomes the body of a GPU kernel.

The result has one loop for each index of the hardware, outermost, and none inside. Every barrier
in it is reached by all the threads of a block.
"""

import math
from collections.abc import Mapping, Set
from dataclasses import replace

from tunewright.compiler.errors import ScheduleError
from tunewright.compiler.ir import affine, build, loops
from tunewright.compiler.ir.expr import ZERO, Buffer, Expr, Op, Var, const, loads, node
from tunewright.compiler.ir.loops import (
    BLOCKS,
    THREADS,
    Allocate,
    AllReduce,
    Barrier,
    For,
    If,
    LoopKind,
    Stmt,
)
from tunewright.compiler.ir.reducers import Values

WARP = 32

Indices = Mapping[LoopKind, Var]


def map_to_threads(statement: Stmt) -> Stmt:
    inside = list(loops.descendants(statement))
    bound = [loop for loop in inside if isinstance(loop, For) and loop.kind in (*BLOCKS, *THREADS)]
    if any(loop.var.extent == 0 for loop in bound):
        return loops.NOTHING
    extents = {
        kind: max((x.var.extent for x in bound if x.kind is kind), default=1)
        for kind in (*BLOCKS, *THREADS)
    }
    indices = {kind: Var(kind.value, extent) for kind, extent in extents.items()}
    shared = {inner.buffer for inner in inside if isinstance(inner, Allocate) and inner.is_shared}
    body = _converged(_unbound(statement, indices), [], {indices[kind] for kind in THREADS}, shared)
    body = _without_bank_conflicts(_with_folds(body, indices), indices[LoopKind.THREAD_X])
    for kind, var in reversed(indices.items()):
        body = For(var, ZERO, const(var.extent), body, kind)
    return body


def thread_indices(statement: Stmt) -> frozenset[Var]:
    return frozenset(
        x.var for x in loops.descendants(statement) if isinstance(x, For) and x.kind in THREADS
    )


def _unbound(statement: Stmt, indices: Indices) -> Stmt:
    statement = loops.map_children(statement, lambda child: _unbound(child, indices))
    if not isinstance(statement, For) or statement.kind not in indices:
        return statement
    index = indices[statement.kind]
    body = loops.map_expressions(statement.body, build.substituter({statement.var: index}))
    return loops.branch(affine.below(index, statement.var.extent), body)


def _converged(
    statement: Stmt, pending: list[Expr], divergent: Set[Var], shared: Set[Buffer]
) -> Stmt:
    """Conditions that differ among threads sink below the barriers, to the work that they guard."""
    if not loops.synchronises(statement):
        return loops.branch(build.all_of(pending), statement)
    if isinstance(statement, If):
        assert statement.otherwise is loops.NOTHING, "a routine has no barriers"
        conditions = build.conjuncts(statement.condition)
        uneven = [c for c in conditions if not divergent.isdisjoint(c.variables)]
        body = _converged(statement.then, pending + uneven, divergent, shared)
        return loops.branch(build.all_of(c for c in conditions if c not in uneven), body)

    def inner(child: Stmt) -> Stmt:
        # Work for the whole block is done by every thread, even one that has none of its own.
        fills = {store.buffer for store in loops.stores(child)} & shared
        allocated = {x.buffer for x in loops.descendants(child) if isinstance(x, Allocate)}
        is_guest = (
            fills - allocated
            and isinstance(statement, loops.Block)
            and Barrier() in statement.statements
        )
        return _converged(child, [] if is_guest else pending, divergent, shared)

    return loops.map_children(statement, inner)


def _with_folds(statement: Stmt, indices: Indices) -> Stmt:
    """Within a warp by shuffles, where the rows lie neatly in warps; the rest in shared memory."""
    if not isinstance(statement, AllReduce):
        return loops.map_children(statement, lambda child: _with_folds(child, indices))
    x, y, z = (indices[kind] for kind in THREADS)
    places, combine, count = statement.places, statement.reducer.combine, statement.threads
    if count != x.extent:
        raise ScheduleError(
            f"a reduction runs on {count} of the {x.extent} threads along threadIdx.x; "
            "give every loop that is bound to it the same extent"
        )
    group = WARP if count % WARP == 0 else count if WARP % count == 0 else 1
    steps: list[Stmt] = []
    for distance in (group >> n for n in range(1, group.bit_length())):
        others = tuple(node(Op.EXCHANGE, place.dtype, (place,), distance) for place in places)
        steps.append(loops.assign(places, combine(places, others)))
    if (parts := count // group) == 1:
        return loops.block(steps)
    buffers = [Buffer("partial", (z.extent, y.extent, parts), place.dtype) for place in places]

    def slot(number: Expr) -> Values:
        return tuple(build.load(buffer, (z, y, number)) for buffer in buffers)

    part, is_leader = affine.floordiv(x, group), affine.below(affine.mod(x, group), 1)
    steps += [Barrier(), loops.branch(is_leader, loops.assign(slot(part), places)), Barrier()]
    for distance in (1 << n for n in reversed(range(math.ceil(math.log2(parts))))):
        fold = loops.assign(slot(x), combine(slot(x), slot(affine.plus(x, distance))))
        steps += [loops.branch(affine.below(x, min(distance, parts - distance)), fold), Barrier()]
    body = loops.block([*steps, loops.assign(places, slot(ZERO))])
    for buffer in buffers:
        body = Allocate(buffer, body, is_shared=True)
    return body


def _without_bank_conflicts(statement: Stmt, across: Var) -> Stmt:
    """Rows of shared memory get a little longer where a warp would go down a column."""
    statement = loops.map_children(statement, lambda child: _without_bank_conflicts(child, across))
    if not (isinstance(statement, Allocate) and statement.is_shared):
        return statement
    old, body = statement.buffer, statement.body
    uses = [load.args for load in loads(*loops.expressions(body)) if load.buffer is old]
    uses += [store.indices for store in loops.stores(body) if store.buffer is old]
    if (
        not any(across in index.variables for use in uses for index in use[:-1])
        or old.shape[-1] % 8
    ):
        return statement
    vectors = {
        x.var for x in loops.descendants(body) if isinstance(x, For) and x.kind is LoopKind.VECTOR
    }
    gap = 4 if any(use[-1].variables & vectors for use in uses) else 1
    new = Buffer(old.name, (*old.shape[:-1], old.shape[-1] + gap), old.dtype)
    body = loops.map_expressions(
        body, build.load_rewriter(lambda b, at: build.load(new, at) if b is old else None)
    )
    body = loops.map_stores(
        body, lambda store: replace(store, buffer=new) if store.buffer is old else store
    )
    return Allocate(new, body, is_shared=True)
