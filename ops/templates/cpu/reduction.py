"""Reductions over long axes."""

from tunewright.compiler.backends.cpu.target import CpuTarget
from tunewright.compiler.graph.definitions import Formula
from tunewright.compiler.ir.expr import Var
from tunewright.compiler.ir.integers import ceil_div
from tunewright.compiler.rewrites.product import points
from tunewright.compiler.schedule.draft import Draft, StageDraft
from tunewright.ops.templates.cpu.sweep import MOST_VECTORS, best_direction, vector_counts
from tunewright.ops.templates.cpu.threads import offer_threads, share
from tunewright.ops.templates.knobs import Config, Kind, Knobs
from tunewright.ops.templates.sizes import even_blocks, powers_of_two
from tunewright.ops.templates.template import Template

_FEWEST_TERMS_PER_PART = 64
_MOST_PARTS_PER_THREAD = 4
_WORK_THAT_PAYS_FOR_PARTS = 100_000
_USUAL_BLOCK = 1024
_LARGEST_BLOCK = 4096
_MOST_UNROLLED = 8


class ReductionTemplate(Template):
    """The lanes of a vector are either different "outputs", or different "terms" of one output.

    Where there are too few outputs for the threads, the terms are cut into parts.
    """

    def __init__(self, formula: Formula, target: CpuTarget) -> None:
        super().__init__(formula)
        assert formula.reduction
        self._formula = formula
        self._target = target
        best = best_direction(formula, target)
        self._lanes = best.lanes
        self._usual = "terms" if best.axis in formula.reduce_axes else "outputs"
        self._vector_axes: dict[str, Var] = {}
        for role, axes in (("terms", formula.reduce_axes), ("outputs", formula.axes)):
            if axis := best_direction(formula, target, axes).axis:
                self._vector_axes[role] = axis
        # An argmax has conditions. On vectors wider than a register, those are packed and
        # unpacked at every step.
        self._compares = formula.reduction.member > 0

    def declare(self, knobs: Knobs) -> None:
        outputs = self._formula.buffer.size
        if knobs.choice("vectorize", self._vector_axes, self._usual) == "terms":
            self._offer_along_terms(knobs)
            self._offer_parts(knobs, pieces=outputs)
        else:
            self._offer_along_outputs(knobs)
            self._offer_parts(knobs, pieces=ceil_div(outputs, _USUAL_BLOCK))
        offer_threads(knobs, self._formula)

    def apply(self, draft: Draft, config: Config) -> None:
        stage = draft[self._formula.name]
        axis = self._vector_axes[config["vectorize"]]
        if config["parts"] == 1:
            self._schedule(stage, axis.name, [], config)
            return
        first = self._formula.reduce_axes[0]
        unit = self._lanes * config["vectors"] if first is axis else 1
        parts, rest = stage.split(first.name, unit * ceil_div(first.extent, unit * config["parts"]))
        for partial in stage.rfactor(parts):
            self._schedule(partial, rest if first is axis else axis.name, [parts], config)

    def _offer_along_terms(self, knobs: Knobs) -> None:
        counts = vector_counts(self._lanes, self._most_vectors("terms"))
        knobs.offer(Kind.SPLIT, "vectors", counts, default=1 if self._compares else 4)
        if self._formula.axes:
            most = min(self._formula.axes[-1].extent, MOST_VECTORS // knobs["vectors"])
            usual = 4 if self._compares else 1
            limit = "the accumulators must fit the registers"
            knobs.offer(Kind.SPLIT, "tile_rows", powers_of_two(most), usual, limit)

    def _offer_along_outputs(self, knobs: Knobs) -> None:
        counts = powers_of_two(self._most_vectors("outputs"))
        knobs.offer(Kind.SPLIT, "vectors", counts, default=1 if self._compares else 4)
        sizes = even_blocks(self._vector_axes["outputs"].extent, self._lanes * knobs["vectors"])
        blocks = [size for size in sizes if size <= _LARGEST_BLOCK]
        limit = "a block's accumulators should stay in cache"
        knobs.offer(Kind.SPLIT, "block", blocks, _USUAL_BLOCK, limit)
        most = min(_MOST_UNROLLED, self._formula.reduce_axes[-1].extent)
        knobs.offer(Kind.SPLIT, "unroll", powers_of_two(most), default=4)

    def _offer_parts(self, knobs: Knobs, pieces: int) -> None:
        """`pieces` is how many the outputs alone give the threads to share."""
        formula = self._formula
        threads = self._target.threads
        most = min(
            _MOST_PARTS_PER_THREAD * threads,
            formula.reduce_axes[0].extent,
            points(formula.reduce_axes) // _FEWEST_TERMS_PER_PART,
        )
        is_short_of_pieces = pieces < threads and formula.operations > _WORK_THAT_PAYS_FOR_PARTS
        knobs.offer(Kind.SPLIT, "parts", powers_of_two(most), most if is_short_of_pieces else 1)

    def _most_vectors(self, role: str) -> int:
        return min(MOST_VECTORS, ceil_div(self._vector_axes[role].extent, self._lanes))

    def _schedule(self, stage: StageDraft, along: str, leading: list[str], config: Config) -> None:
        """With vectors along that loop, and the leading ones outermost."""
        formula = stage.formula
        others = [axis.name for axis in formula.axes if axis.name not in (along, *leading)]
        outer = [*leading, *others]
        summed = [axis.name for axis in formula.reduce_axes if axis.name != along]
        vectors = config["vectors"]
        if config["vectorize"] == "terms":
            steps, lanes = stage.split(along, self._lanes * vectors)
            inner = [steps]
            unrolled = []
            if "tile_rows" in config:  # several streams hide more of the memory's latency
                outer[-1], rows = stage.split(outer[-1], config["tile_rows"])
                unrolled.append(rows)
        else:
            tiles_per_block = config["block"] // (self._lanes * vectors)
            blocks, tiles, copies, lanes = stage.split(along, tiles_per_block, vectors, self._lanes)
            steps, terms = stage.split(summed.pop(), config["unroll"])
            outer.append(blocks)
            inner = [steps, tiles]
            unrolled = [terms, copies]
        stage.innermost(*outer, *summed, *inner, *unrolled, lanes)
        stage.unroll(*unrolled)
        stage.vectorize(lanes)
        share(stage, outer, config["threads"])
