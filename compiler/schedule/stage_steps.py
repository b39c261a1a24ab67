"""The steps that add and remove stages, by rewriting their formulas."""

from collections.abc import Callable
from typing import TypeAlias

from tunewright.compiler.caching import memoized
from tunewright.compiler.errors import ScheduleError, unknown_name
from tunewright.compiler.graph.definitions import Definition, Formula, fresh_axes
from tunewright.compiler.ir import affine, build
from tunewright.compiler.ir.expr import Buffer, Expr, Op, Var, const, loads, walk
from tunewright.compiler.ir.reducers import reduce_over, with_axes
from tunewright.compiler.schedule.loop_steps import checked
from tunewright.compiler.schedule.stage import Loop, Stage

# An axis by name, or a block of that many of its elements: ("j", "k", ("j", 16)).
Layout: TypeAlias = tuple[str | tuple[str, int], ...]


def inline(producer: Formula, reader: Stage) -> Stage:
    """The reader, computing the producer's elements where it used to load them."""
    definition = reader.definition
    if producer.reduction:
        if reason := obstacle_to_absorbing(producer, definition):
            raise ScheduleError(
                f"inline: the reduction {producer.name} cannot go into {reader.name}, which "
                f"{reason}. Use compute_at instead."
            )
        axes = fresh_axes(producer.reduce_axes, reader.extents())
        renamed = {producer.reduction: with_axes(producer.reduction, axes)}
        producer = producer.rewritten(lambda body: build.replace(body, renamed))
    expand = build.load_rewriter(lambda b, at: producer.at(at) if b is producer.buffer else None)
    merged = definition.rewritten(expand)
    if definition.reduction and not merged.reduction:  # it stood in a branch that is never taken
        return Stage.plain(merged)._replace(site=reader.site)
    added = [Loop(k.name, True) for k in merged.reduce_axes if not definition.reduction]
    return checked(reader._replace(definition=merged, loops=(*reader.loops, *added)))


def obstacle_to_absorbing(producer: Formula, reader: Definition) -> str | None:
    """Why the reader cannot become the producer's epilogue, if it cannot."""
    reads = [load for load in reader.loads if load.buffer is producer.buffer]
    if not isinstance(reader, Formula) or reader.reduction:
        return "has loops of its own"
    if len(reads) > 1:
        return "reads it at several places"
    return None if all(read.is_safe for read in reads) else "reads it only under a condition"


@memoized(maxsize=512)
def pack(
    reader: Formula, sources: frozenset[Buffer], layout: Layout | None, name: str
) -> tuple[Formula, Formula]:
    """A copy of what the reader takes from the sources, and the reader using that copy."""
    axes = {axis.name: axis for axis in (*reader.axes, *reader.reduce_axes)}
    for entry in layout or ():
        if (axis := entry if isinstance(entry, str) else entry[0]) not in axes:
            raise ScheduleError(f"cache_read: {unknown_name('axis', axis, axes)}")
    operand = _operand(reader, sources, layout)
    layout = layout or tuple(name for name, axis in axes.items() if axis in operand.variables)

    strides = dict.fromkeys(axes, 1)
    digits: dict[Var, list[tuple[Expr, int]]] = {}
    copy_axes: list[Var] = []
    indices: list[Expr] = []
    for entry in reversed(layout):
        axis, size = (entry, None) if isinstance(entry, str) else entry
        stride = strides[axis]
        digit = affine.floordiv(axes[axis], stride)
        extent = size or -(-axes[axis].extent // stride)
        copy_axes.insert(0, Var(f"{axis}{size or ''}", extent))
        indices.insert(0, affine.mod(digit, size) if size else digit)
        digits.setdefault(axes[axis], []).append((copy_axes[0], stride))
        strides[axis] *= extent
    if short := [var.name for var in operand.variables if strides[var.name] < var.extent]:
        raise ScheduleError(f"cache_read: the layout {layout} must cover the whole of {min(short)}")

    positions = {axis: affine.linear(parts) for axis, parts in digits.items()}
    inside = build.all_of(affine.below(at, axis.extent) for axis, at in positions.items())
    unit_axes = {var: const(0) for var in operand.variables if var.extent == 1}
    value = build.substitute(operand, unit_axes | positions)
    buffer = Buffer(name, tuple(axis.extent for axis in copy_axes), operand.dtype)
    distinct = fresh_axes(copy_axes)
    body = build.select(inside, value, const(0, operand.dtype))
    copy = Formula(buffer, distinct, build.substitute(body, dict(zip(copy_axes, distinct))))
    swapped = {operand: build.load(buffer, indices)}
    return copy, reader.rewritten(lambda body: build.replace(body, swapped))


def _operand(reader: Formula, sources: frozenset[Buffer], layout: Layout | None) -> Expr:
    """The largest expression that reads the sources and nothing else, such as a padded load."""
    named = {entry if isinstance(entry, str) else entry[0] for entry in layout or ()}
    if not layout:
        reads = [load for load in reader.loads if load.buffer in sources]
        named = {var.name for load in reads for var in load.variables}

    def fits(expr: Expr) -> bool:
        return (
            expr.buffers == sources
            and all(var.name in named or var.extent == 1 for var in expr.variables)
            and all(inner.op is not Op.REDUCE for inner in walk(expr))
        )

    found = next(filter(fits, walk(reader.body)), None)
    listed = " and ".join(sorted(source.name for source in sources))
    if found is None:
        used = {v.name for e in loads(reader.body) if e.buffer in sources for v in e.variables}
        raise ScheduleError(
            f"cache_read: {reader.name} has no operand that reads only {listed} within that "
            f"layout; it reads them along {', '.join(sorted(used)) or 'no axis'}"
        )
    if not found.is_safe and _is_under_select(reader.body, found):
        raise ScheduleError(
            f"cache_read: {reader.name} reads {listed} under a condition that the copy would "
            "lose; add the condition's axes to the layout"
        )
    return found


def _is_under_select(root: Expr, inner: Expr) -> bool:
    outside = walk(root, into=lambda expr: expr is not inner)
    return any(e.op is Op.SELECT and inner in walk(*e.args[1:]) for e in outside)


def rfactor(stage: Stage, loop: str, unused: Callable[[str], str]) -> tuple[list[Stage], Stage]:
    """Stages of partial results, one result per iteration of the loop, and the stage folding them.

    There is a stage of partial results for each member of the reducer. `unused` gives a name that
    the schedule does not have yet.
    """
    formula = stage.formula("rfactor")
    reduce, chosen = formula.reduction, stage.loops[stage.position(loop)]
    reducing = [other.name for other in stage.loops if other.reduces]
    if reduce is None or not chosen.reduces:
        raise ScheduleError(
            f"rfactor: {loop} is not a reduction loop of {stage.name}; "
            f"it has {', '.join(reducing) or 'none'}"
        )
    extents = stage.extents()
    variables = {name: Var(name, extents[name]) for name in reducing}
    values, guards = stage.resolve(extents, variables)
    axes = fresh_axes(formula.axes)
    moved = dict(zip(formula.axes, axes)) | {k: values[k.name] for k in formula.reduce_axes}
    reducer = reduce.reducer
    terms = tuple(
        build.select(build.all_of(guards), build.substitute(term, moved), neutral)
        for term, neutral in zip(reduce.args, reducer.identity(reduce.args))
    )
    factor = variables.pop(loop)
    suffixes = ["", "_index", *(f"_member{n}" for n in range(2, len(terms)))][: len(terms)]
    names = [unused(f"{stage.name}_partial{suffix}") for suffix in suffixes]
    partials = [
        Formula(
            Buffer(name, (*formula.buffer.shape, factor.extent), term.dtype),
            (*axes, factor),
            reduce_over(reducer, terms, list(variables.values()), member),
        )
        for member, (name, term) in enumerate(zip(names, terms))
    ]
    across = Var(loop, factor.extent)
    results = tuple(build.load(partial.buffer, (*formula.axes, across)) for partial in partials)
    total = reduce_over(reducer, results, [across], reduce.member)
    folding = stage._replace(
        definition=formula.rewritten(lambda body: build.replace(body, {reduce: total})),
        loops=tuple(other for other in stage.loops if not other.reduces or other is chosen),
        relations=tuple(r for r in stage.relations if r.whole not in values),
    )
    return [Stage.plain(partial) for partial in partials], folding
