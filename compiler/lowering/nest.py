"""Stages become loop nests, each inside the loop at which it is computed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tunewright.compiler.analysis.regions import Span, region
from tunewright.compiler.caching import cached_property
from tunewright.compiler.graph.definitions import Formula, unused_name
from tunewright.compiler.ir import affine, build, loops
from tunewright.compiler.ir.expr import ZERO, Buffer, Expr, Op, Var, const, lane, loads
from tunewright.compiler.ir.loops import THREADS, Allocate, AllReduce, Barrier, For, LoopKind, Stmt
from tunewright.compiler.ir.reducers import SUM, Reducer, Values
from tunewright.compiler.lowering.prefetch import prefetches
from tunewright.compiler.schedule.nesting import enclosing_sites
from tunewright.compiler.schedule.stage import Loop, Site, Stage

_REPEATING = (LoopKind.SERIAL, LoopKind.UNROLLED)


@dataclass(frozen=True, eq=False)
class Nest:
    """A stage that computes whole tensors, with all that is computed inside it."""

    statement: Stmt
    outputs: tuple[Buffer, ...]
    reads: frozenset[Buffer]


class Style(NamedTuple):
    fuses_multiply_add: bool
    fold_lanes: Callable[[Reducer, Values], Values] = Reducer.across_lanes


def nest_stages(stages: Mapping[str, Stage], style: Style) -> list[Nest]:
    layout, nests = _Layout(stages, style), []
    for root in (placed for placed in layout.ordered if not placed.stage.site):
        statement = loops.map_expressions(root.statement(), layout.relocate)
        if not any(buffer.size for buffer in root.stage.definition.outputs):
            statement = loops.NOTHING
        reads = frozenset(b for expr in loops.expressions(statement) for b in expr.buffers)
        nests.append(Nest(statement, root.stage.definition.outputs, reads))
    return nests


class _Layout:
    """Where every stage goes, and how much of it."""

    def __init__(self, stages: Mapping[str, Stage], style: Style) -> None:
        self.style = style
        placed: dict[str, _Placed] = {}
        for name, stage in reversed(list(stages.items())):  # readers decide what a producer makes
            outer = [
                var
                for site in reversed(list(enclosing_sites(stages, stage)))
                for var in placed[site.stage].variables_down_to(site.loop, stage.is_cooperative)
            ]
            spans = None
            if stage.site:
                (buffer,) = stage.definition.outputs
                reads = [e.args for p in placed.values() for e in p.loads if e.buffer is buffer]
                spans = region(buffer, reads, set(outer))
            placed[name] = _Placed(self, stage, spans, outer)
        self.ordered = list(reversed(placed.values()))
        local = {p.stage.definition.outputs[0]: p for p in self.ordered if p.stage.site}
        self.shared = {buffer for buffer, p in local.items() if p.stage.is_cooperative}
        self.relocate = build.load_rewriter(lambda b, at: local[b].load(at) if b in local else None)

    def with_guests(self, site: Site, body: Stmt, is_repeated: bool) -> Stmt:
        """The stages computed at a site, and then the body."""
        guests = [placed for placed in self.ordered if placed.stage.site == site]
        statements: list[Stmt] = []
        unpublished: set[Buffer] = set()  # written by some threads, and not yet seen by all
        for guest in guests:
            if unpublished & guest.stage.definition.reads or (
                guest.stage.is_cooperative and is_repeated
            ):
                statements.append(Barrier())
                unpublished, is_repeated = set(), False
            statements.append(guest.statement())
            unpublished |= self.shared.intersection(guest.stage.definition.outputs)
        result = loops.block([*statements, *[Barrier()] * bool(unpublished), body])
        for guest in reversed(guests):
            result = Allocate(guest.storage, result, guest.stage.is_cooperative)
        return result


class _Placed:
    """A stage whose region is known, and with it the extents of its loops."""

    def __init__(
        self, layout: _Layout, stage: Stage, spans: list[Span] | None, outer: list[Var]
    ) -> None:
        definition = stage.definition
        self.stage = stage
        self.storage = definition.outputs[0]
        if spans is None:
            spans = [Span(ZERO, axis.extent) for axis in definition.axes]
        else:
            shape = tuple(span.extent for span in spans)
            self.storage = Buffer(self.storage.name, shape, self.storage.dtype)
        self._layout = layout
        self._starts = [span.start for span in spans]
        self._outer = outer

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

    def variables_down_to(self, loop: str, for_whole_block: bool = False) -> list[Var]:
        around = self.stage.loops[: self.stage.position(loop) + 1]
        return self._variables_of(
            [x for x in around if not (for_whole_block and x.kind in THREADS)]
        )

    def load(self, indices: Sequence[Expr]) -> Expr:
        return build.load(self.storage, map(affine.difference, indices, self._starts))

    def statement(self) -> Stmt:
        definition, all_loops = self.stage.definition, self.stage.loops
        if not isinstance(definition, Formula):
            body = loops.map_expressions(definition.body, self._at_position)
            body = self._wrap(all_loops, body, self._guards, hosts=True)
        elif not definition.reduction:
            body = loops.store(self.storage, self._indices, self._at_position(definition.body))
            body = self._wrap(all_loops, body, self._guards, hosts=True)
        else:
            body = self._reduction(definition, definition.reduction)
        settled = (guard for guard in self._guards if guard.variables <= set(self._outer))
        return loops.branch(build.all_of(settled), body)

    def _reduction(self, formula: Formula, reduce: Expr) -> Stmt:
        """Each level of accumulators is cleared, filled, and then handed to the level outside."""
        all_loops, reducer = self.stage.loops, reduce.reducer
        first = next(n for n, loop in enumerate(all_loops) if loop.reduces)
        summing = [n for n, x in enumerate(all_loops) if x.reduces and x.name in self._variables]
        between = range(summing[0], summing[-1]) if summing else ()
        levels = [first, *(n + 1 for n in between if all_loops[n].caches)]
        reducing = set(self._variables_of([loop for loop in all_loops if loop.reduces]))
        spatial_guards = [guard for guard in self._guards if guard.variables.isdisjoint(reducing)]
        lanes = [loop for loop in all_loops if loop.reduces and loop.kind is LoopKind.VECTOR]
        terms = tuple(map(self._at_position, reduce.args))
        # A GPU thread past the edge may as well sum what shared memory holds, and not store it.
        is_harmless = all(
            t.buffers <= self._layout.shared and self._layout.relocate(t).is_safe for t in terms
        )
        guards = [
            g
            for g in self._guards
            if not (is_harmless and self._layout.shared and g in spatial_guards)
        ]
        sum_guards = [guard for guard in guards if guard in spatial_guards]

        def level(depth: int, outer_totals: Values) -> Stmt:
            spatial = [loop for loop in all_loops[levels[depth] :] if not loop.reduces]
            index = self._variables_of(spatial + lanes)
            names = [f"{formula.name}_{role}{depth or ''}" for role in _roles(len(terms))]
            shape = tuple(var.extent for var in index)
            buffers = [
                Buffer(name, shape, term.dtype) for name, term in zip(names, terms, strict=True)
            ]
            totals = tuple(build.load(buffer, index) for buffer in buffers)
            clear = self._wrap(
                spatial + lanes, loops.assign(totals, reducer.identity(terms)), sum_guards
            )
            if depth + 1 < len(levels):
                inside, inner = (
                    all_loops[levels[depth] : levels[depth + 1]],
                    level(depth + 1, totals),
                )
            else:
                inside, inner = (
                    all_loops[levels[depth] :],
                    loops.assign(totals, self._add(reduce, totals, terms)),
                )
            fill = self._wrap(inside, inner, guards, hosts=True)
            if depth:
                merge = loops.assign(outer_totals, reducer.combine(outer_totals, totals))
                drain = self._wrap(spatial + lanes, merge, sum_guards)
            else:
                drain = self._finish(formula, reduce, totals, spatial, lanes, spatial_guards)
            return loops.allocate(buffers, loops.block([clear, fill, drain]))

        body = level(0, ())
        for var in self._folded_threads:
            body = For(var, ZERO, const(var.extent), body, LoopKind.THREAD_X)
        return self._wrap(all_loops[:first], body, self._guards, hosts=True)

    def _finish(
        self,
        formula: Formula,
        reduce: Expr,
        totals: Values,
        spatial: list[Loop],
        lanes: list[Loop],
        guards: list[Expr],
    ) -> Stmt:
        """Fold the sums of threads and of lanes, and store the result through the epilogue."""
        reducer = reduce.reducer
        vectors = build.substituter({k: lane(k.extent) for k in self._variables_of(lanes)})
        folded = self._layout.style.fold_lanes(reducer, tuple(map(vectors, totals)))
        total = folded[reduce.member]
        value = self._at_position(build.replace(formula.body, {reduce: total}))
        store = self._wrap(spatial, loops.store(self.storage, self._indices, value), guards)
        for var in self._folded_threads:
            one_by_one = [
                x._replace(kind=LoopKind.UNROLLED) if x.kind.is_expanded else x
                for x in spatial + lanes
            ]
            fold = self._wrap(one_by_one, AllReduce(totals, reducer, var.extent), [])
            store = loops.block([fold, loops.branch(affine.below(var, 1), store)])
        return store

    def _add(self, reduce: Expr, totals: Values, terms: Values) -> Values:
        is_float_product = terms[0].op is Op.MUL and terms[0].dtype.kind == "f"
        if self._layout.style.fuses_multiply_add and reduce.reducer is SUM and is_float_product:
            return (build.apply(Op.FMA, *terms[0].args, totals[0]),)
        combined: Values = reduce.reducer.combine(totals, terms)
        return combined

    def _wrap(
        self, around: Sequence[Loop], body: Stmt, guards: list[Expr], hosts: bool = False
    ) -> Stmt:
        """`hosts` says that these are the loops at which other stages are computed."""
        for loop in reversed(around):
            if hosts:
                inner = loops.block([*self._hints.get(loop.name, ()), body])
                down_to = self.stage.loops[: self.stage.position(loop.name) + 1]
                is_repeated = any(
                    x.kind in _REPEATING and x.name in self._variables for x in down_to
                )
                body = self._layout.with_guests(
                    Site(self.stage.name, loop.name), inner, is_repeated
                )
            if var := self._variables.get(loop.name):
                bound = {*self._outer, *self.variables_down_to(loop.name)}
                tests = (_relaxed(guard, bound) for guard in guards if var in guard.variables)
                body = loops.branch(build.all_of(tests), body)
                if var not in self._folded_threads:
                    body = For(var, ZERO, const(var.extent), body, loop.kind, loop.threads)
        return body

    @cached_property
    def _folded_threads(self) -> list[Var]:
        """The reduction loop on GPU threads, if any. Its accumulators have to be inside it."""
        return self._variables_of([x for x in self.stage.loops if x.reduces and x.kind in THREADS])

    @cached_property
    def _hints(self) -> dict[str, list[Stmt]]:
        """The prefetches, which go in the innermost loop that really runs."""
        all_loops, hints = self.stage.loops, []
        running = [x for x in all_loops if not x.kind.is_expanded and x.name in self._variables]
        for position, loop in enumerate(all_loops):
            read = next((load for load in self.loads if load.buffer.name == loop.prefetches), None)
            if read and (
                steps := self._variables_of([x for x in all_loops[position:] if x in running])
            ):
                before = [*self._outer, *self._variables_of(all_loops[:position])]
                hints += prefetches(read, before, steps)
        return {running[-1].name: hints} if hints else {}

    def _variables_of(self, some: Sequence[Loop]) -> list[Var]:
        return [self._variables[loop.name] for loop in some if loop.name in self._variables]


def _relaxed(guard: Expr, bound: set[Var]) -> Expr:
    """What the guard demands of the bound variables, whatever the others are."""
    if guard.variables <= bound:
        return guard
    left, limit = guard.args
    inner, outer = affine.partition(left, lambda atom: not atom.variables <= bound)
    return affine.below(outer, limit.integer - inner.range[0])


def _roles(members: int) -> list[str]:
    """What the accumulators are called. The second of argmax holds a position."""
    return ["acc", "at", *(f"member{n}_" for n in range(2, members))][:members]
