"""Hardware arithmetic for a GPU. The constants are round figures, not measurements."""

import math
from typing import NamedTuple

from tunewright.compiler.graph.definitions import Formula
from tunewright.compiler.ir.expr import Buffer
from tunewright.compiler.ir.loops import BLOCKS, THREADS, LoopKind
from tunewright.compiler.lowering.threads import WARP
from tunewright.compiler.schedule import Schedule
from tunewright.tuner.costs.loop_summary import Placed, place, traits, widen

_OPERATIONS_PER_SECOND = 15e12
_BYTES_PER_SECOND = 1.5e12
_CACHED_SPEEDUP = 4
_LAUNCH_SECONDS = 3e-6
_THREADS_TO_FILL = 100_000
_SECTOR_BYTES = 32
_COST_OF_SHARED_LOAD = 2  # in operations


class Facts(NamedTuple):
    """About one launch."""

    seconds: float = 0
    blocks: int = 1
    threads: int = 1
    shared_bytes: int = 0
    tile: int = 1  # the values that a thread holds at once
    vector: int = 1
    operations: float = 0
    traffic: float = 0  # bytes asked of global memory, in whole sectors
    coalescing: float = 1  # the share of those that are used
    serial_steps: int = 1


def launch_facts(schedule: Schedule) -> dict[str, Facts]:
    local = {stage.definition.outputs[0] for stage in schedule.stages.values() if stage.site}
    groups: dict[str, list[Placed]] = {}
    for placed in place(schedule):
        groups.setdefault(
            placed.stage.site.stage if placed.stage.site else placed.stage.name, []
        ).append(placed)
    return {name: _launch(group, local) for name, group in groups.items()}


def features(schedule: Schedule) -> list[float]:
    launches = list(launch_facts(schedule).values())
    main = max(launches, default=Facts())
    return [
        math.log(sum(facts.seconds for facts in launches) or _LAUNCH_SECONDS),
        len(launches),
        *main[1:],
    ]


def _launch(group: list[Placed], local: set[Buffer]) -> Facts:
    root = group[0]

    def count(*kinds: LoopKind) -> int:
        return math.prod(level.extent for level in root.levels if level.loop.kind in kinds)

    operations = traffic = used = 0.0
    for placed in group:
        definition = placed.stage.definition
        points = placed.runs * math.prod(level.extent for level in placed.levels)
        if not isinstance(definition, Formula):
            operations += points * len(definition.loads) * 8
            continue
        reads, others, work, *_ = traits(definition)
        operations += points * work
        tile, warp = (dict.fromkeys(dict(placed.extents), 1) for _ in range(2))
        for level in placed.levels:
            if level.loop.kind.is_expanded:
                widen(tile, level)
            if level.loop.kind in (LoopKind.VECTOR, LoopKind.THREAD_X):
                widen(warp, level)
        steps = math.prod(axis.extent for axis in definition.reduce_axes) or 1
        for access in (*reads, *others):
            reuse = math.prod(n for axis, n in tile.items() if axis not in access.strides)
            elements = points / (reuse if access in reads else steps)
            if access.buffer in local:
                operations += elements * _COST_OF_SHARED_LOAD / count(LoopKind.VECTOR)
            else:
                wanted = elements * access.buffer.dtype.itemsize
                dense = access.buffer.dtype.itemsize * math.prod(access.box(warp))
                asked = wanted * access.bytes(warp, _SECTOR_BYTES) / max(dense, 1)
                used += wanted
                traffic += min(asked, access.buffer.nbytes) + asked / _CACHED_SPEEDUP
    blocks, threads, tile_size = (
        count(*BLOCKS),
        count(*THREADS),
        count(LoopKind.UNROLLED, LoopKind.VECTOR),
    )
    fullness = (
        min(blocks * threads * math.sqrt(tile_size) / _THREADS_TO_FILL, 1)
        * threads
        / (WARP * -(-threads // WARP))
    )
    seconds = (operations / _OPERATIONS_PER_SECOND + traffic / _BYTES_PER_SECOND) / fullness
    shared = sum(
        p.stage.definition.outputs[0].dtype.itemsize
        * math.prod(n for _, n in p.extents[: len(p.stage.definition.axes)])
        for p in group[1:]
    )
    return Facts(
        _LAUNCH_SECONDS + seconds,
        blocks,
        threads,
        shared,
        tile_size,
        count(LoopKind.VECTOR),
        operations,
        traffic,
        min(used * (1 + 1 / _CACHED_SPEEDUP) / (traffic or 1), 1),
        count(LoopKind.SERIAL),
    )
