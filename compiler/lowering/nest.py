"""Stages become loop nests, each inside the loop at which it is computed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tunewright.compiler.graph import Formula, unused_name
from tunewright.compiler.ir import affine, build, loops
from tunewright.compiler.ir.expr import ZERO, Buffer, Expr, Op, Var, const, lane, loads
from tunewright.compiler.ir.loops import Assign, For, LoopKind, Stmt, Store
from tunewright.compiler.ir.reducers import SUM, Values
from tunewright.compiler.lowering.prefetch import prefetches
from tunewright.compiler.lowering.regions import Span, region
from tunewright.compiler.schedule.nesting import enclosing_sites
from tunewright.compiler.schedule.stage import Loop, Site, Stage


@dataclass(frozen=True, eq=False)
class Nest:
    """A stage that computes whole tensors, with all that is computed inside it."""

    statement: Stmt
    outputs: tuple[Buffer, ...]
    reads: frozenset[Buffer]


def nest_stages(stages: Mapping[str, Stage], fuses_multiply_add: bool) -> list[Nest]:
    placed: dict[str, _Placed] = {}
    for name, stage in reversed(list(stages.items())):  # readers decide what a producer makes
        sites = list(enclosing_sites(stages, stage))
        outer = [v for site in sites[::-1] for v in placed[site.stage].variables_down_to(site.loop)]
        spans = None
        if sites:
            (buffer,) = stage.definition.outputs
            reads = [e.args for reader in placed.values() for e in reader.loads if e.attr is buffer]
            spans = region(buffer, reads, set(outer))
        placed[name] = _Placed(stage, spans, outer, fuses_multiply_add)

    local = {p.stage.definition.outputs[0]: p for p in placed.values() if p.stage.site}
    relocate = build.load_rewriter(lambda b, at: local[b].load(at) if b in local else None)
    ordered = list(reversed(placed.values()))

    def guests(site: Site, body: Stmt) -> Stmt:
        here = [p for p in ordered if p.stage.site == site]
        nests = [guest.statement(guests) for guest in here]
        return loops.allocate((guest.storage for guest in here), loops.block([*nests, body]))

    nests = []
    for root in (p for p in ordered if not p.stage.site):
        statement = root.statement(guests)
        statement = loops.map_expressions(statement, relocate) if local else statement
        read = frozenset(b for expr in loops.expressions(statement) for b in expr.buffers)
        nests.append(Nest(statement, root.stage.definition.outputs, read))
    return nests


Guests = Callable[[Site, Stmt], Stmt]  # puts the stages computed at a site before a statement


class _Placed:
    """A stage whose region is known, and with it the extents of its loops."""

    def __init__(
        self, stage: Stage, spans: list[Span] | None, outer: list[Var], fuses_multiply_add: bool
    ) -> None:
        definition = stage.definition
        self.stage = stage
        self.storage = definition.outputs[0]
        if spans is None:
            spans = [Span(ZERO, axis.extent) for axis in definition.axes]
        else:
            shape = tuple(span.extent for span in spans)
            self.storage = Buffer(self.storage.name, shape, self.storage.dtype)
        self._starts = [span.start for span in spans]
        self._outer = outer
        self._fuses_multiply_add = fuses_multiply_add

        extents = stage.extents([span.extent for span in spans])
        taken = {var.name for var in outer}
        self._variables = {
            loop.name: Var(unused_name(loop.name, taken), extents[loop.name])
            for loop in stage.loops
            if extents[loop.name] != 1
        }
        values, self._guards = stage.resolve(
            extents, {loop.name: self._variables.get(loop.name, ZERO) for loop in stage.loops}
        )
        self._indices = tuple(values[axis.name] for axis in definition.axes)
        position = {k: values[k.name] for k in definition.reduce_axes}
        for axis, (start, extent) in zip(definition.axes, spans):
            at = position[axis] = affine.linear([(start, 1), (values[axis.name], 1)])
            if start.range[0] < 0:
                self._guards.append(build.negate(affine.below(at, 0)))
            if start.range[1] + extent > axis.extent:
                self._guards.append(affine.below(at, axis.extent))
        self._at_position = build.substituter(position)
        self.loads = loads(*map(self._at_position, definition.loads))

    @cached_property
    def _hints(self) -> dict[str, list[Stmt]]:
        """The prefetches, which go in the innermost loop that really runs."""
        all_loops, hints = self.stage.loops, []
        running = [x for x in all_loops if not x.kind.is_expanded and x.name in self._variables]
        for position, loop in enumerate(all_loops):
            read = next((load for load in self.loads if load.attr.name == loop.prefetches), None)
            steps = self._variables_of([x for x in all_loops[position:] if x in running])
            if read and steps:
                before = [*self._outer, *self._variables_of(all_loops[:position])]
                hints += prefetches(read, before, steps)
        return {running[-1].name: hints} if hints else {}

    def variables_down_to(self, loop: str) -> list[Var]:
        return self._variables_of(self.stage.loops[: self.stage.position(loop) + 1])

    def load(self, indices: Sequence[Expr]) -> Expr:
        return build.load(self.storage, map(affine.difference, indices, self._starts))

    def statement(self, guests: Guests) -> Stmt:
        definition, all_loops = self.stage.definition, self.stage.loops
        if not isinstance(definition, Formula):
            body = loops.map_expressions(definition.body, self._at_position)
            body = self._wrap(all_loops, body, self._guards, guests)
        elif not definition.reduction:
            body = loops.store(self.storage, self._indices, self._at_position(definition.body))
            body = self._wrap(all_loops, body, self._guards, guests)
        else:
            body = self._reduction(definition, definition.reduction, guests)
        settled = (guard for guard in self._guards if guard.variables <= set(self._outer))
        return loops.branch(build.all_of(settled), body)

    def _reduction(self, formula: Formula, reduce: Expr, guests: Guests) -> Stmt:
        """Each level of accumulators is cleared, filled, and then handed to the level outside."""
        all_loops, reducer = self.stage.loops, reduce.attr.reducer
        first = next(n for n, loop in enumerate(all_loops) if loop.reduces)
        summing = [
            n for n, loop in enumerate(all_loops) if loop.reduces and loop.name in self._variables
        ]
        between = range(summing[0], summing[-1]) if summing else ()
        levels = [first, *(n + 1 for n in between if all_loops[n].caches)]
        reducing = set(self._variables_of([loop for loop in all_loops if loop.reduces]))
        spatial_guards = [guard for guard in self._guards if guard.variables.isdisjoint(reducing)]
        lanes = [loop for loop in all_loops if loop.reduces and loop.kind is LoopKind.VECTOR]
        terms = tuple(map(self._at_position, reduce.args))

        def level(depth: int, outer_totals: Values) -> Stmt:
            spatial = [loop for loop in all_loops[levels[depth] :] if not loop.reduces]
            index = self._variables_of(spatial + lanes)
            names = [f"{formula.name}_{member}{depth or ''}" for member in ("acc", "at")]
            shape = tuple(var.extent for var in index)
            buffers = [Buffer(name, shape, term.dtype) for name, term in zip(names, terms)]
            totals = tuple(build.load(buffer, index) for buffer in buffers)
            clear = self._wrap(
                spatial + lanes, _assign(totals, reducer.identity(terms)), spatial_guards
            )
            if depth + 1 < len(levels):
                inside, inner = (
                    all_loops[levels[depth] : levels[depth + 1]],
                    level(depth + 1, totals),
                )
            else:
                inside, inner = (
                    all_loops[levels[depth] :],
                    _assign(totals, self._add(reduce, totals, terms)),
                )
            fill = self._wrap(inside, inner, self._guards, guests)
            if depth:
                merge = _assign(outer_totals, reducer.combine(outer_totals, totals))
                drain = self._wrap(spatial + lanes, merge, spatial_guards)
            else:
                vectors = build.substituter({k: lane(k.extent) for k in self._variables_of(lanes)})
                total = reducer.across_lanes(tuple(map(vectors, totals)))[reduce.attr.member]
                value = self._at_position(build.replace(formula.body, {reduce: total}))
                drain = self._wrap(
                    spatial, loops.store(self.storage, self._indices, value), spatial_guards
                )
            return loops.allocate(buffers, loops.block([clear, fill, drain]))

        return self._wrap(all_loops[:first], level(0, ()), self._guards, guests)

    def _add(self, reduce: Expr, totals: Values, terms: Values) -> Values:
        is_float_product = terms[0].op is Op.MUL and terms[0].dtype.kind == "f"
        if self._fuses_multiply_add and reduce.attr.reducer is SUM and is_float_product:
            return (build.apply(Op.FMA, *terms[0].args, totals[0]),)
        combined: Values = reduce.attr.reducer.combine(totals, terms)
        return combined

    def _wrap(
        self, around: Sequence[Loop], body: Stmt, guards: list[Expr], guests: Guests | None = None
    ) -> Stmt:
        for loop in reversed(around):
            if guests:
                hints = self._hints.get(loop.name, ())
                body = guests(Site(self.stage.name, loop.name), loops.block([*hints, body]))
            if var := self._variables.get(loop.name):
                bound = {*self._outer, *self.variables_down_to(loop.name)}
                tests = (_relaxed(guard, bound) for guard in guards if var in guard.variables)
                body = loops.branch(build.all_of(tests), body)
                body = For(var, ZERO, const(var.extent), body, loop.kind, loop.threads)
        return body

    def _variables_of(self, some: Sequence[Loop]) -> list[Var]:
        return [self._variables[loop.name] for loop in some if loop.name in self._variables]


def _assign(places: Values, values: Values) -> Assign:
    return Assign(tuple(Store(place.attr, place.args, v) for place, v in zip(places, values)))


def _relaxed(guard: Expr, bound: set[Var]) -> Expr:
    """What the guard demands of the bound variables, whatever the others are."""
    if guard.variables <= bound:
        return guard
    left, limit = guard.args
    inner, outer = affine.partition(left, lambda atom: not atom.variables <= bound)
    return affine.below(outer, limit.attr - inner.range[0])
