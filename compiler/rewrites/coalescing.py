"""Axes of extent 1 go, and neighbours that always move as one become one.

Only shapes change, not memory, so an output may be seen in another shape than the caller's.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from tunewright.compiler.analysis.accesses import offset_of
from tunewright.compiler.graph.definitions import (
    Definition,
    Formula,
    Graph,
    Routine,
    live_definitions,
    unused_name,
)
from tunewright.compiler.ir import affine, build
from tunewright.compiler.ir.expr import ZERO, Buffer, Expr, Op, Var, walk
from tunewright.compiler.ir.reducers import reduce_over


def coalesce(graph: Graph) -> Graph:
    kept = {
        b
        for definition in graph.definitions
        if isinstance(definition, Routine)
        for b in definition.reads
    }
    views: dict[Buffer, tuple[Buffer, list[list[int]]]] = {}

    def viewed(buffer: Buffer, indices: tuple[Expr, ...]) -> Expr | None:
        if buffer not in views:
            return None
        view, runs = views[buffer]
        parts = (([indices[n] for n in run], tuple(buffer.shape[n] for n in run)) for run in runs)
        return build.load(view, (affine.flatten(*part) for part in parts))

    definitions: list[Definition] = []
    for definition in graph.definitions:
        if isinstance(definition, Formula):
            definition = definition.rewritten(build.load_rewriter(viewed))
            if definition.buffer.size:
                old = definition.buffer
                definition, runs = _coalesced(definition, keeps_shape=old in kept)
                views[old] = definition.buffer, runs
        definitions.append(definition)
    outputs = tuple(views[b][0] if b in views else b for b in graph.outputs)
    # An argmax over one element reads nothing.
    return replace(
        graph,
        definitions=tuple(live_definitions(definitions, outputs)),
        outputs=outputs,
        output_shapes=tuple(buffer.shape for buffer in graph.outputs),
    )


def _coalesced(formula: Formula, keeps_shape: bool) -> tuple[Formula, list[list[int]]]:
    flat_loads = build.load_rewriter(lambda b, at: build.load(b, [offset_of(build.load(b, at))]))
    uses = [
        expr
        for expr in walk(flat_loads(formula.body))
        if any(arg.op is Op.VAR for arg in expr.args)
    ]
    uses += [formula.body] * (formula.body.op is Op.VAR)
    runs = [[n] for n in range(len(formula.axes))] if keeps_shape else _runs(formula.axes, uses)
    axes, values = _merged(formula.axes, runs, [])
    body = formula.body
    if reduce := formula.reduction:
        summed = formula.reduce_axes
        inner, inner_values = _merged(summed, _runs(summed, uses), axes)
        terms = tuple(build.substitute(term, inner_values) for term in reduce.args)
        body = build.replace(
            body, {reduce: reduce_over(reduce.reducer, terms, inner, reduce.member)}
        )
    shape = tuple(axis.extent for axis in axes)
    buffer = (
        formula.buffer if shape == formula.buffer.shape else replace(formula.buffer, shape=shape)
    )
    return Formula(buffer, axes, build.substitute(body, values)), runs


def _runs(axes: Sequence[Var], uses: list[Expr]) -> list[list[int]]:
    runs: list[list[int]] = []
    for n, axis in enumerate(axes):
        if axis.extent == 1:
            continue
        if runs and all(_move_as_one(axes[runs[-1][-1]], axis, use) for use in uses):
            runs[-1].append(n)
        else:
            runs.append([n])
    return runs


def _move_as_one(outer: Var, inner: Var, use: Expr) -> bool:
    if use.op is not Op.AFFINE:
        return not {outer, inner} & {use, *use.args}
    terms, _ = affine.terms_of(use)
    return terms.get(outer, 0) == terms.get(inner, 0) * inner.extent


def _merged(
    axes: Sequence[Var], runs: list[list[int]], beside: Sequence[Var]
) -> tuple[tuple[Var, ...], dict[Var, Expr]]:
    """An axis for each run, and the old axes in terms of those."""
    taken = {axis.name for axis in beside}
    merged: list[Var] = []
    values: dict[Var, Expr] = dict.fromkeys(axes, ZERO)
    for run in runs:
        members = [axes[n] for n in run]
        shape = tuple(axis.extent for axis in members)
        taken.add(name := unused_name("".join(axis.name for axis in members), taken))
        merged.append(Var(name, math.prod(shape)))
        values.update(zip(members, affine.unflatten(merged[-1], shape)))
    return tuple(merged), values
