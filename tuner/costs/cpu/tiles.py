"""The unrolled and vector loops of a stage, which make the body of its innermost loop."""

import math

from tunewright.compiler.ir.integers import ceil_div
from tunewright.compiler.ir.loops import LoopKind
from tunewright.tuner.costs.loop_summary import LoopSummary


class Tile:
    """`native_lanes` is how many of the stage's values a register holds."""

    def __init__(self, loops: LoopSummary, native_lanes: int) -> None:
        running = list(loops.levels)
        self.extents = dict.fromkeys(loops.extents, 1)
        self.points = 1
        self.unrolled_steps = 1  # of the reduction
        self.lanes = 1
        self.lane_axis = ""
        self.lanes_reduce = False
        while running and running[-1].loop.kind.is_expanded:
            level = running.pop()
            level.widen(self.extents)
            self.points *= level.extent
            if level.loop.kind is LoopKind.VECTOR:
                self.lanes = level.extent
                self.lane_axis = level.legs[0].axis
                self.lanes_reduce = level.loop.reduces
            elif level.loop.reduces:
                self.unrolled_steps *= level.extent
        self.running = running  # the loops around it, outermost first
        self.native_lanes = native_lanes
        self.width = min(self.lanes, native_lanes)  # the lanes of one instruction
        self.vectors = self.points // self.lanes * ceil_div(self.lanes, native_lanes)
        self.use = math.prod(
            [_use(loops.extents[axis], size) for axis, size in self.extents.items() if size > 1]
        )
        length = loops.extents.get(self.lane_axis, 1)
        self.lane_use = length / (native_lanes * ceil_div(length, self.width))


def _use(extent: int, size: int) -> float:
    """How full the pieces of this size are, that cover an extent."""
    return extent / (size * ceil_div(extent, size))
