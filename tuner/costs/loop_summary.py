"""A schedule in numbers: how often each stage runs, over what, and what its loops touch."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

from tunewright.compiler.analysis.accesses import offset_of, term_loads
from tunewright.compiler.analysis.costs import arithmetic_cost
from tunewright.compiler.caching import memoized
from tunewright.compiler.graph.definitions import Formula, known_buffers
from tunewright.compiler.ir import affine, build
from tunewright.compiler.ir.expr import LAZY, RARE, Buffer, Expr, Op, Var, walk
from tunewright.compiler.ir.loops import THREADS
from tunewright.compiler.schedule import Schedule
from tunewright.compiler.schedule.stage import Fuse, Loop, Site, Stage

Spans: TypeAlias = dict[str, int]  # how many values of each axis some loops cover
_Terms: TypeAlias = tuple[tuple[str, float, int], ...]

_DEEPEST_FOLLOWED = 8  # an index that nests more divisions is as good as a gather


class Access(NamedTuple):
    """All of a formula's reads of one buffer, or its writes."""

    buffer: Buffer
    dimensions: tuple[tuple[int, int, _Terms], ...]  # the extent, the halo, and what moves it
    strides: Mapping[str, int | None]
    loads: int

    def box(self, spans: Spans) -> list[int]:
        sizes = []
        for extent, size, terms in self.dimensions:
            for axis, scale, most in terms:
                size += min(int((spans[axis] - 1) * scale), most)
            sizes.append(min(size, extent))
        return sizes

    def bytes(self, spans: Spans, line: int) -> int:
        """Of the cache lines that it touches."""
        run, runs, is_dense = self.buffer.dtype.itemsize, 1, True
        for extent, size, terms in reversed(self.dimensions):
            for axis, scale, most in terms:
                size += min(int((spans[axis] - 1) * scale), most)
            if size >= extent:
                size = extent
            if is_dense:
                run *= size
                is_dense = size == extent
            else:
                runs *= size
        return runs * -(-run // line) * line


class Traits(NamedTuple):
    """What a formula does, whatever its schedule."""

    reads: tuple[Access, ...]  # in the innermost loop
    others: tuple[Access, ...]  # those of the epilogue, and last the output
    term_work: int
    epilogue_work: int
    conditions: int


class Level(NamedTuple):
    loop: Loop
    extent: int
    axes: tuple[tuple[str, int], ...]  # those that it runs along, and how far


class Placed(NamedTuple):
    stage: Stage
    levels: tuple[Level, ...]  # outermost first, without those of extent 1
    extents: tuple[tuple[str, int], ...]  # of the axes, in the region that it computes
    runs: float  # how many times it is entered
    pieces: int  # the iterations of the parallel loop that it is in or has
    threads: int


@memoized(maxsize=2048)
def traits(formula: Formula) -> Traits:
    # What is seldom worked out costs nothing.
    usual = build.rewriter(lambda expr: expr.args[2] if expr.mode is RARE else expr)
    formula = formula.rewritten(usual)
    inner = term_loads(formula)
    outer = [load for load in formula.loads if load not in inner]
    reduce = formula.reduction
    outside = arithmetic_cost(formula.body)
    term = (
        outside
        if not reduce
        else max(arithmetic_cost(*reduce.args), 1) + 7 * (len(reduce.args) - 1)
    )
    return Traits(
        _accesses(inner),
        _accesses([*outer, build.load(formula.buffer, formula.axes)]),
        term,
        outside if reduce else 0,
        sum(1 for expr in walk(formula.body) if expr.mode is LAZY),
    )


def place(schedule: Schedule) -> Iterator[Placed]:
    """The stages that run in every call, the last first."""
    stages, graph = schedule.stages, schedule.graph
    known = known_buffers(graph.constants, (s.definition for s in stages.values()), graph.outputs)
    placed: dict[str, Placed] = {}
    regions: dict[tuple[str, Site, bool], Spans] = {}

    def covered(stage: Stage, site: Site, for_block: bool) -> Spans:
        """The part of a stage that one iteration at a site needs."""
        definition = stage.definition
        if (found := regions.get((stage.name, site, for_block))) is not None:
            return found
        if stage.name == site.stage:
            inside = {loop.name for loop in stage.loops[stage.position(site.loop) + 1 :]}
            spans = {axis: 1 for axis, _ in placed[stage.name].extents}
            for level in placed[stage.name].levels:
                if level.loop.name in inside or (for_block and level.loop.kind in THREADS):
                    widen(spans, level)
        else:
            (buffer,), sizes = definition.outputs, [1] * len(definition.axes)
            for reader in placed.values():
                if buffer in (formula := reader.stage.definition).reads and isinstance(
                    formula, Formula
                ):
                    reads, others, *_ = traits(formula)
                    for access in (
                        access for access in (*reads, *others) if access.buffer is buffer
                    ):
                        sizes = list(
                            map(max, sizes, access.box(covered(reader.stage, site, for_block)))
                        )
            spans = {axis.name: size for axis, size in zip(definition.axes, sizes)}
            spans |= {axis.name: axis.extent for axis in definition.reduce_axes}
        regions[stage.name, site, for_block] = spans
        return spans

    for stage in reversed(list(stages.values())):
        if stage.definition.outputs[0] in known:
            continue
        runs, pieces, threads, region = 1.0, 1, 1, None
        if site := stage.site:
            host = placed[site.stage]
            around = {loop.name for loop in host.stage.loops[: host.stage.position(site.loop) + 1]}
            around -= {
                x.name for x in host.stage.loops if stage.is_cooperative and x.kind in THREADS
            }
            runs = host.runs * math.prod(
                level.extent for level in host.levels if level.loop.name in around
            )
            pieces, threads = host.pieces, host.threads
            spans = covered(stage, site, stage.is_cooperative)
            region = tuple(spans[axis.name] for axis in stage.definition.axes)
        levels, extents = _levels(stage._replace(site=None), region)
        for level in levels:
            if level.loop.threads > 1:
                pieces, threads = level.extent, level.loop.threads
        placed[stage.name] = Placed(stage, levels, extents, runs, pieces, threads)
        yield placed[stage.name]


def widen(spans: Spans, level: Level) -> None:
    for axis, count in level.axes:
        spans[axis] *= count


@memoized(maxsize=4096)
def _levels(
    stage: Stage, region: tuple[int, ...] | None
) -> tuple[tuple[Level, ...], tuple[tuple[str, int], ...]]:
    extents, definition = stage.extents(region), stage.definition
    names = [axis.name for axis in (*definition.axes, *definition.reduce_axes)]
    along = {name: [(name, extents[name])] for name in names}  # innermost first
    for relation in stage.relations:
        if isinstance(relation, Fuse):
            along[relation.whole] = [
                pair for part in reversed(relation.parts) for pair in along[part]
            ]
            continue
        left = list(along[relation.whole])
        for part in reversed(relation.parts):
            wanted, along[part] = extents[part], []
            while left and wanted > 1:
                axis, count = left.pop(0)
                along[part].append((axis, min(count, wanted)))
                if count > wanted:
                    left.insert(0, (axis, -(-count // wanted)))
                wanted = -(-wanted // max(count, 1))
    levels = (Level(loop, extents[loop.name], tuple(along[loop.name])) for loop in stage.loops)
    return tuple(level for level in levels if level.extent > 1), tuple(
        (name, extents[name]) for name in names
    )


def _accesses(loads: list[Expr]) -> tuple[Access, ...]:
    groups: dict[Buffer, list[Expr]] = {}
    for load in loads:
        groups.setdefault(load.buffer, []).append(load)
    found = []
    for buffer, group in groups.items():
        first, dimensions = group[0], []
        for n, extent in enumerate(buffer.shape):
            offsets = [affine.terms_of(load.args[n])[1] for load in group]
            dimensions.append(
                (extent, max(offsets) - min(offsets) + 1, tuple(_terms(first.args[n], 1.0, extent)))
            )
        strides = {axis.name: _usual_stride(offset_of(first), axis) for axis in first.variables}
        found.append(Access(buffer, tuple(dimensions), strides, len(group)))
    return tuple(found)


def _usual_stride(offset: Expr, axis: Var) -> int | None:
    """Between the carries of a blocked layout. None is a gather."""
    atoms = {
        atom: factor
        for atom, factor in affine.terms_of(offset)[0].items()
        if axis in atom.variables
    }
    for atom, factor in atoms.items():
        if atom is axis or (atom.op is Op.MOD and _usual_stride(atom.args[0], axis) == 1):
            return factor
    return None


def _terms(index: Expr, scale: float, most: int) -> Iterator[tuple[str, float, int]]:
    """Each axis, how fast it moves the index, and how far it can."""
    for atom, factor in affine.terms_of(index)[0].items():
        rate = scale * abs(factor)
        if isinstance(atom, Var):
            yield atom.name, rate, most
        elif atom.depth > _DEEPEST_FOLLOWED:
            yield from ((var.name, rate, most) for var in atom.variables)
        elif atom.op is Op.FLOORDIV:
            yield from _terms(atom.args[0], rate / atom.divisor, most)
        elif atom.op is Op.MOD:
            yield from _terms(atom.args[0], rate, int(rate * (atom.divisor - 1)))
        else:
            yield from ((var.name, rate, most) for var in atom.variables)
