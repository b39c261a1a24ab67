"""Stages without a reduction."""

from tunewright.compiler.analysis.accesses import is_plain, stride
from tunewright.compiler.graph.definitions import Formula
from tunewright.compiler.ir.expr import Expr, Var, certain_loads
from tunewright.compiler.ir.loops import LoopKind
from tunewright.ops.templates.cuda.grid import offer_threads, spread, vector_widths
from tunewright.ops.templates.knobs import Config, Kind, Knobs
from tunewright.ops.templates.template import Draft, Template

_TILE = 32
_SHORTEST_TRANSPOSED = 8


class InjectiveTemplate(Template):
    def __init__(self, formula: Formula) -> None:
        super().__init__(formula)
        self._formula = formula
        self._widths = vector_widths(formula, formula.axes[-1]) if formula.axes else [1]

    def declare(self, knobs: Knobs) -> None:
        offer_threads(knobs)
        knobs.offer(Kind.SPLIT, "vector", self._widths, 4, "it must divide the last axis")
        knobs.offer(Kind.SPLIT, "unroll", [1, 2, 4])

    def apply(self, draft: Draft, config: Config) -> None:
        loops = draft[self._formula.name]
        outer = [axis.name for axis in self._formula.axes]
        if config["vector"] > 1:
            outer[-1], lanes = loops.split(outer[-1], config["vector"])
            loops.vectorize(lanes)
        spread(loops, outer, config["threads"], config["unroll"])


def crossing(formula: Formula) -> tuple[Expr, Var] | None:
    """A load that lies along another axis than the result does, and that axis."""
    if not formula.axes or formula.axes[-1].extent < _SHORTEST_TRANSPOSED:
        return None
    *others, last = formula.axes
    for load in certain_loads(formula.body):
        is_alone = sum(other.buffer is load.buffer for other in formula.loads) == 1
        if is_alone and is_plain(load) and abs(stride(load, last) or 0) > 1:
            for axis in (
                x for x in others if stride(load, x) == 1 and x.extent >= _SHORTEST_TRANSPOSED
            ):
                return load, axis
    return None


class TransposeTemplate(Template):
    """A tile goes through shared memory, so that both the reads and the writes are coalesced."""

    def __init__(self, formula: Formula) -> None:
        super().__init__(formula)
        found = crossing(formula)
        assert found
        self._formula, (self._load, self._across) = formula, found

    def declare(self, knobs: Knobs) -> None:
        offer_threads(knobs)
        knobs.offer(Kind.SPLIT, "block_rows", [_TILE, 2 * _TILE])

    def apply(self, draft: Draft, config: Config) -> None:
        loops, (*others, last), height = (
            draft[self._formula.name],
            self._formula.axes,
            config["threads"] // _TILE,
        )
        others.remove(self._across)
        layout = [
            axis.name for axis in (*others, last, self._across) if axis in self._load.variables
        ]
        copy = loops.cache_read([self._load.buffer.name], layout)
        columns, x = loops.split(last.name, _TILE)
        rows, steps, y = loops.split(self._across.name, config["block_rows"] // height, height)
        loops.innermost(rows, columns, y, x, steps)
        loops.bind(
            blocks := loops.fuse([*(axis.name for axis in others), rows, columns]), LoopKind.BLOCK_X
        )
        *_, tall, wide = copy.names
        (down, copy_y), (along, copy_x) = copy.split(tall, height), copy.split(wide, _TILE)
        for stage, row, column, unrolled in (
            (loops, y, x, [steps]),
            (copy, copy_y, copy_x, [down, along]),
        ):
            stage.bind(row, LoopKind.THREAD_Y)
            stage.bind(column, LoopKind.THREAD_X)
            stage.unroll(*unrolled)
        copy.compute_at(loops.site(blocks))
