"""Hardware arithmetic for a CPU: cycles from registers, caches, vectors and threads."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tunewright.compiler.analysis.accesses import widest_dtype
from tunewright.compiler.backends.cpu.target import CpuTarget
from tunewright.compiler.caching import memoized
from tunewright.compiler.graph.definitions import Formula, Routine
from tunewright.compiler.ir import loops
from tunewright.compiler.ir.expr import Buffer, walk
from tunewright.compiler.ir.loops import LoopKind
from tunewright.compiler.schedule import Schedule
from tunewright.tuner.costs.loop_summary import Access, Level, Spans, place, traits, widen

_HERTZ = 3e9
_LINE = 64
_BYTES_PER_CYCLE = (28.0, 14.0, 5.0)  # into each level of cache, for one core
_LATENCY = 4
_LOOP_ENTRY = 8
_LAUNCH = 3000
_CALL = 600
_GUESSED_TRIPS = 4


class Facts(NamedTuple):
    """About one stage. Cycles and bytes are totals over a call."""

    cycles: float = 0  # as they pass on the clock
    issue: float = 0  # cycles in the innermost loop
    overhead: float = 0  # cycles around it
    traffic: tuple[float, float, float] = (0, 0, 0)  # bytes into each level of cache
    footprints: tuple[float, float, float] = (0, 0, 0)  # of the innermost loop, the next, and a run
    lanes: int = 1
    lane_use: float = 1
    tile_use: float = 1
    accumulators: float = 0  # in registers
    sums_in_memory: bool = False
    work: float = 0  # per step of the innermost loop, as are the next three
    loads: float = 0
    broadcasts: float = 0
    gathers: float = 0
    unrolled_steps: int = 1
    inner_trips: int = 1
    clashing_rows: float = 0  # streams that a power-of-two stride puts in one cache set
    streams: float = 0
    conditions: int = 0
    pieces: int = 1
    threads: int = 1
    balance: float = 1
    redundancy: float = 1
    runs: float = 1
    prefetches: bool = False


def stage_facts(schedule: Schedule, target: CpuTarget) -> dict[str, Facts]:
    local = frozenset(s.definition.outputs[0] for s in schedule.stages.values() if s.site)
    placements = list(place(schedule))
    touched = {
        b for p in placements for b in (*p.stage.definition.reads, *p.stage.definition.outputs)
    }
    resident = sum(buffer.nbytes for buffer in touched - local)
    found = {}
    for placed in placements:
        definition = placed.stage.definition
        threads = min(placed.threads, target.threads, placed.pieces)
        own = local & {*definition.reads, *definition.outputs}
        misses = tuple(
            resident > size * (threads if level < 2 else 1) / 2
            for level, size in enumerate(target.caches)
        )
        if isinstance(definition, Routine):
            facts = _routine(definition)
        else:
            facts = _formula(definition, placed.levels, placed.extents, own, misses, target)
        balance = placed.pieces / (threads * -(-placed.pieces // threads))
        redundancy = placed.runs * math.prod(n for _, n in placed.extents[: len(definition.axes)])
        redundancy /= max(math.prod(axis.extent for axis in definition.axes), 1)
        issue, overhead = facts.issue * placed.runs, facts.overhead * placed.runs
        a, b, c = (amount * placed.runs for amount in facts.traffic)
        waiting = max(a / _BYTES_PER_CYCLE[0], b / _BYTES_PER_CYCLE[1] + c / _BYTES_PER_CYCLE[2])
        prefetches = any(loop.prefetches for loop in placed.stage.loops)
        hidden, shown = sorted((issue + overhead, waiting))
        cycles = (shown + hidden / (6 if prefetches else 4)) / (threads * balance)
        cycles += _LAUNCH * (threads > 1 and not placed.stage.site)
        found[definition.name] = facts._replace(
            cycles=cycles,
            issue=issue,
            overhead=overhead,
            traffic=(a, b, c),
            pieces=placed.pieces,
            threads=threads,
            balance=balance,
            redundancy=redundancy,
            runs=placed.runs,
            prefetches=prefetches,
        )
    return found


def features(schedule: Schedule, target: CpuTarget) -> list[float]:
    """The first is the logarithm of the estimated seconds. All mean the same for any schedule."""
    stages = sorted(stage_facts(schedule, target).values(), key=lambda facts: -facts.issue) or [
        Facts()
    ]
    total = _CALL + sum(facts.cycles for facts in stages)
    main, second = stages[0], max(stages[1:], key=lambda facts: facts.cycles, default=Facts())
    values = [math.log(total / _HERTZ), len(stages), target.isa.vector_bytes, target.isa.registers]
    values += [sum(facts.traffic[level] for facts in stages) / total for level in range(3)]
    for facts in (main, second):
        cycles = (facts.cycles * facts.threads) or 1
        values += [facts.cycles / total, facts.issue / cycles, facts.overhead / cycles]
        values += [amount / cycles for amount in facts.traffic]
        values += [size / target.caches[level // 2] for level, size in enumerate(facts.footprints)]
        values += [
            facts.loads / (facts.work or 1),
            facts.accumulators / target.isa.registers,
            *facts[5:],
        ]
    return values


@memoized(maxsize=4096)
def _formula(
    formula: Formula,
    levels: tuple[Level, ...],
    extents: tuple[tuple[str, int], ...],
    local: frozenset[Buffer],
    misses: tuple[bool, ...],
    target: CpuTarget,
) -> Facts:
    """For one run of the stage."""
    reads, others, term_work, epilogue_work, conditions = traits(formula)
    native, limits = target.lanes(widest_dtype(formula)), dict(extents)
    points = math.prod(limits.values())
    if not points:
        return Facts()
    serial = len(levels)
    while serial and levels[serial - 1].loop.kind.is_expanded:
        serial -= 1
    tile, spans = levels[serial:], dict.fromkeys(limits, 1)
    for level in tile:
        widen(spans, level)
    vector = tile[-1] if tile and tile[-1].loop.kind is LoopKind.VECTOR else None
    lanes, axis = (vector.extent, vector.axes[0][0]) if vector else (1, "")
    volume = math.prod(level.extent for level in tile)
    copies = volume // lanes * -(-lanes // native)
    unrolled_steps = math.prod(x.extent for x in tile if x.loop.reduces and x is not vector)
    tile_use = math.prod(limits[x] / (n * -(-limits[x] // n)) for x, n in spans.items() if n > 1)
    width = min(lanes, native)
    lane_use = limits[axis] / (native * -(-limits[axis] // width)) if vector else 1 / native

    loads = broadcasts = gathers = clashing = streams = 0.0
    for access in reads if formula.reduction else (*reads, others[-1]):
        step = access.strides.get(axis, 0)
        count: float = (
            math.prod(access.box(spans))
            if access.loads > 1
            else math.prod(spans[x] for x in access.strides)
        )
        count = min(count, access.loads * volume) / (width if step != 0 else 1)
        is_transposed = any(
            s == 1 and spans[x] >= 4 for x, s in access.strides.items() if x != axis
        )
        loads += count * (
            1 if step in (0, 1) else 3 if is_transposed or (step and abs(step) <= 4) else 2 * width
        )
        broadcasts += count * (step == 0)
        gathers += count * (step not in (0, 1))
        far = {x: abs(s) * access.buffer.dtype.itemsize for x, s in access.strides.items() if s}
        rows = math.prod(spans[x] for x, distance in far.items() if distance >= 4 * _LINE)
        streams += rows
        if access.buffer not in local:
            clashing += (
                math.prod(spans[x] for x, distance in far.items() if distance % 4096 == 0) - 1
            )

    innermost = max((n for n, level in enumerate(levels) if level.loop.caches), default=-1) + 1
    summing = next(
        (n for n in range(innermost, len(levels)) if levels[n].loop.reduces), len(levels)
    )
    in_memory = any(not level.loop.reduces for level in levels[summing:serial])
    accumulators = copies / unrolled_steps if formula.reduction else 0
    work = copies * term_work
    spills = max(accumulators + 2 - target.isa.registers, 0) * unrolled_steps
    step_cycles = max(
        work / 2, (loads + 2 * accumulators * in_memory + 2 * spills) / 2, (work + loads + 2) / 4.5
    )
    latency = (
        _LATENCY * unrolled_steps * (bool(accumulators) and summing < serial and not in_memory)
    )
    steps = points / volume / tile_use
    fullness = tile_use / (lane_use * native / width)
    issue = steps * max(step_cycles * fullness, latency)
    inner_trips = levels[serial - 1].extent if serial else 1
    overhead = _LOOP_ENTRY * steps / inner_trips + _LOOP_ENTRY
    if formula.reduction:
        results = math.prod(n for _, n in extents[: len(formula.axes)])
        flushes = math.prod(level.extent for level in levels[:innermost] if level.loop.reduces)
        each = (
            (2 * math.log2(lanes) + 2)
            if vector and vector.loop.reduces
            else 1 / (native * lane_use)
        )
        overhead += results * each * (1 + epilogue_work / 2 + 3 * (flushes - 1) + 3 * (flushes > 1))
    traffic, footprints = _traffic(
        (*reads, *others), levels[:serial], spans, limits, local, misses, target
    )
    return Facts(
        0,
        issue,
        overhead,
        traffic,
        footprints,
        lanes,
        lane_use,
        tile_use,
        accumulators,
        in_memory,
        work,
        loads,
        broadcasts,
        gathers,
        unrolled_steps,
        inner_trips,
        clashing,
        streams,
        conditions,
    )


def _traffic(
    accesses: Sequence[Access],
    levels: Sequence[Level],
    spans: Spans,
    limits: Spans,
    local: frozenset[Buffer],
    misses: tuple[bool, ...],
    target: CpuTarget,
) -> tuple[tuple[float, float, float], tuple[float, float, float]]:
    """A loop reuses data from step to step only if what one step touches fits the cache."""
    sizes = [[access.bytes(spans, _LINE) for access in accesses]]
    for level in reversed(levels):
        widen(spans, level)
        sizes.append(
            [
                access.bytes(spans, _LINE)
                if any(axis in access.strides for axis, _ in level.axes)
                else before
                for access, before in zip(accesses, sizes[-1])
            ]
        )
    totals, amounts = [sum(row) for row in sizes], []
    for cache, is_missed in zip(target.caches, misses):
        depth = next((n for n, total in enumerate(totals) if total > 0.75 * cache), len(levels))
        trips = math.prod(level.extent for level in levels[: len(levels) - depth])
        is_kept = totals[-1] <= cache
        moved = (
            size
            for access, size in zip(accesses, sizes[depth])
            if not (is_kept and access.buffer in local)
        )
        amounts.append(trips * sum(moved) * (is_missed or not is_kept))
    picks = (totals[min(1, len(levels))], totals[min(2, len(levels))], totals[-1])
    return (amounts[0], amounts[1], amounts[2]), picks


@memoized(maxsize=256)
def _routine(routine: Routine) -> Facts:
    """Trip counts that depend on the data are guessed."""

    def cycles(statement: loops.Stmt) -> float:
        own = sum(1 for expr in walk(*loops.own_expressions(statement)) if expr.args) / 4
        inner = sum(map(cycles, loops.children(statement)))
        if isinstance(statement, loops.For) and statement.kind is not LoopKind.VECTOR:
            inner *= max(
                min(statement.var.extent, statement.stop.range[1] - statement.start.range[0]), 0
            )
        return own + inner * {loops.While: _GUESSED_TRIPS, loops.If: 0.5}.get(type(statement), 1)

    statements = list(loops.descendants(routine.body))
    points = math.prod(axis.extent for axis in routine.axes)
    held = sum(s.buffer.nbytes for s in statements if isinstance(s, loops.Allocate))
    moved = sum(buffer.nbytes for buffer in (*routine.reads, *routine.outputs))
    return Facts(
        issue=points * cycles(routine.body),
        traffic=(moved, moved, 0),
        footprints=(held, held, moved),
        lanes=max(expr.lanes for expr in walk(*loops.expressions(routine.body), *routine.axes)),
        work=len(statements),
        conditions=sum(isinstance(s, loops.If | loops.While) for s in statements),
    )
