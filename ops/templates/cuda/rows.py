"""Chains such as softmax in one launch. A row's statistics go through shared memory."""

import math
from collections.abc import Sequence

from tunewright.compiler.backends.cuda.emitter import MAX_THREADS
from tunewright.compiler.graph.definitions import Definition, Formula
from tunewright.compiler.ir.loops import LoopKind
from tunewright.compiler.schedule import stage_steps
from tunewright.compiler.schedule.stage import Stage
from tunewright.ops.templates.cuda.grid import THREAD_LIMIT, offer_threads, vector_widths
from tunewright.ops.templates.cuda.reduction import along_threads
from tunewright.ops.templates.grouping.chains import Chain
from tunewright.ops.templates.knobs import Config, Kind, Knobs
from tunewright.ops.templates.template import Draft, Template, ceil_div, powers_of_two


def suits_rows(chain: Chain) -> bool:
    """Whether its rows lie along the last axis, and each reduction gives one value for a row."""
    *producers, root = chain.members
    rows, length = (
        math.prod(axis.extent for axis in chain.rows),
        root.axes[-1].extent if root.axes else 0,
    )
    folds = [producer for producer in producers if producer.reduction]
    fits = all(
        len(f.axes) == 1 and f.buffer.size == rows and [k.extent for k in f.reduce_axes] == [length]
        for f in folds
    )
    return bool(folds) and fits and len(root.axes) == 2 and chain.rows == [root.axes[0]]


class RowsTemplate(Template):
    def __init__(self, chain: Chain) -> None:
        super().__init__(*chain.members)
        # Working a value out again costs less than keeping a whole row of them.
        self._stages: list[Formula] = []
        for member in reversed(chain.members):
            if member.reduction or not self._stages:
                self._stages.insert(0, member)
            else:
                inlined = (stage_steps.inline(member, Stage.plain(stage)) for stage in self._stages)
                self._stages = [stage.formula("inline") for stage in inlined]
        self._rows, self._length = self._stages[-1].buffer.shape
        widths = (
            vector_widths(stage, (stage.reduce_axes or stage.axes)[-1]) for stage in self._stages
        )
        self._widths = min(widths, key=len)

    def declare(self, knobs: Knobs) -> None:
        offer_threads(knobs, min(ceil_div(self._length, 8), 512), least=2)
        rows = powers_of_two(min(MAX_THREADS // knobs["threads"], self._rows))
        knobs.offer(Kind.THREADS, "block_rows", rows, ceil_div(256, knobs["threads"]), THREAD_LIMIT)
        knobs.offer(Kind.SPLIT, "vector", self._widths, 4, "it must divide a row")

    def definitions(self, config: Config) -> Sequence[Definition]:
        return self._stages

    def apply(self, draft: Draft, config: Config) -> None:
        *producers, root = (draft[stage.name] for stage in self._stages)
        blocks, _ = root.split(root.names[0], config["block_rows"])
        root.bind(blocks, LoopKind.BLOCK_X)
        for loops in (root, *reversed(producers)):
            *_, row, along = loops.names
            loops.bind(row, LoopKind.THREAD_Y)
            along_threads(loops, [along], config["threads"], config["vector"])
            if loops is not root:
                loops.compute_at(root.site(blocks))
