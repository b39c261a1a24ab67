"""Stages without a reduction: elementwise, broadcast, and all that moves data."""

from tunewright.compiler.backends.cpu.target import CpuTarget
from tunewright.compiler.graph.definitions import Formula
from tunewright.ops.templates.cpu.sweep import direction, offer_threads, share, sweep, vector_counts
from tunewright.ops.templates.knobs import Config, Kind, Knobs
from tunewright.ops.templates.template import Draft, Template, ceil_div, powers_of_two

_LARGEST_BLOCK = 1024


class InjectiveTemplate(Template):
    def __init__(self, formula: Formula, target: CpuTarget) -> None:
        super().__init__(formula)
        self._formula = formula
        self._target = target
        self._way = direction(formula, target)

    def declare(self, knobs: Knobs) -> None:
        axis, lanes, across, rows = self._way
        if axis and across:
            for name, extent, unit, default in (
                ("rows", across.extent, rows, 8),
                ("columns", axis.extent, lanes, 16),
            ):
                top = unit * ceil_div(extent, unit)
                knobs.offer(
                    Kind.SPLIT, f"tile_{name}", powers_of_two(min(top, 4 * unit), unit), default
                )
                sizes = powers_of_two(min(2 * top - 1, _LARGEST_BLOCK), knobs[f"tile_{name}"])
                knobs.offer(Kind.SPLIT, f"block_{name}", sizes, 64)
            knobs.offer(Kind.REORDER, "tile_order", [["rows", "columns"], ["columns", "rows"]])
        elif axis:
            counts = vector_counts(lanes, min(8, ceil_div(axis.extent, lanes)))
            knobs.offer(Kind.SPLIT, "vectors", counts, 2)
        offer_threads(knobs, self._formula)

    def apply(self, draft: Draft, config: Config) -> None:
        loops, (axis, lanes, across, _) = draft[self._formula.name], self._way
        if not (axis and across):
            share(loops, sweep(loops, self._target, config.get("vectors", 1)), config["threads"])
            return
        tall, wide = config["tile_rows"], config["tile_columns"]
        others = [other.name for other in self._formula.axes if other not in (axis, across)]
        rows = loops.split(across.name, config["block_rows"] // tall, tall)
        columns = loops.split(axis.name, config["block_columns"] // wide, wide // lanes, lanes)
        tiles = [{"rows": rows, "columns": columns}[side][1] for side in config["tile_order"]]
        loops.innermost(rows[0], columns[0], *tiles, rows[2], *columns[2:])
        loops.unroll(rows[2], columns[2])
        loops.vectorize(columns[3])
        share(loops, [*others, rows[0], columns[0]], config["threads"])


class FixedTemplate(Template):
    """For a stage whose speed is not timed, since it runs in `bind`."""

    def __init__(self, formula: Formula, target: CpuTarget) -> None:
        super().__init__(formula)
        self._formula = formula
        self._target = target

    def declare(self, knobs: Knobs) -> None:
        """There is nothing to choose."""

    def apply(self, draft: Draft, config: Config) -> None:
        sweep(draft[self._formula.name], self._target)
