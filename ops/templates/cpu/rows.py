"""Chains such as softmax, run a few rows at a time so that a row stays in cache."""

from tunewright.compiler.analysis.accesses import term_loads
from tunewright.compiler.backends.cpu.target import CpuTarget
from tunewright.compiler.ir.expr import Buffer, Op, walk
from tunewright.ops.templates.cpu.sweep import (
    SMALLEST_PREFETCHED_BYTES,
    direction,
    in_blocks,
    offer_threads,
    sweep,
    vector_counts,
)
from tunewright.ops.templates.grouping.chains import Chain
from tunewright.ops.templates.knobs import Config, Kind, Knobs
from tunewright.ops.templates.template import Draft, Template, ceil_div, powers_of_two

_USUAL_BLOCK_BYTES = 4096


class RowsTemplate(Template):
    def __init__(self, chain: Chain, target: CpuTarget) -> None:
        super().__init__(*chain.members)
        *self._producers, self._root = chain.members
        self._rows = chain.rows
        self._target = target
        self._streamed = self._find_streamed()

    def declare(self, knobs: Knobs) -> None:
        way, last = direction(self._root, self._target), self._rows[-1]
        knobs.offer(Kind.SPLIT, "vectors", self._vector_counts(of_reductions=False), 4)
        knobs.offer(Kind.SPLIT, "reduce_vectors", self._vector_counts(of_reductions=True), 4)
        if way.axis is last:
            sizes = powers_of_two(min(2 * last.extent - 1, 1024), way.lanes)
            knobs.offer(Kind.SPLIT, "block_rows", sizes, 4 * way.lanes)
        else:
            row_bytes = max(b.nbytes for m in self.members for b in (*m.reads, *m.outputs))
            for axis in self._rows:
                row_bytes = ceil_div(row_bytes, axis.extent)
            knobs.offer(
                Kind.SPLIT,
                "block_rows",
                powers_of_two(min(last.extent, 64)),
                ceil_div(_USUAL_BLOCK_BYTES, row_bytes),
            )
            if self._streamed:
                leaves_cache = self._streamed[1].nbytes > self._target.caches[1]
                knobs.offer(Kind.CHOICE, "prefetch", [True, False], leaves_cache)
        offer_threads(knobs, *self.members)

    def apply(self, draft: Draft, config: Config) -> None:
        root, blocks = draft[self._root.name], dict.fromkeys(self._rows, 1)
        blocks[self._rows[-1]] = config["block_rows"]
        site, inner = in_blocks(root, blocks, config["threads"])
        for member in (self._root, *self._producers):
            vectors = config["reduce_vectors" if member.reduction else "vectors"]
            sweep(
                draft[member.name], self._target, vectors, inner if member is self._root else None
            )
        if self._streamed and config.get("prefetch"):
            stage, tensor = self._streamed
            draft[stage].prefetch(tensor.name, draft[stage].names[0])
        for producer in reversed(self._producers):
            draft[producer.name].compute_at(site)

    def _vector_counts(self, of_reductions: bool) -> list[int]:
        stages = [s for s in (*self._producers, self._root) if bool(s.reduction) == of_reductions]
        return vector_counts(max((direction(s, self._target).lanes for s in stages), default=1))

    def _find_streamed(self) -> tuple[str, Buffer] | None:
        """A stage so busy with arithmetic that it can fetch the next rows, and their tensor."""
        own = {member.outputs[0] for member in self.members}
        pairs = (
            (producer.name, load.buffer)
            for producer in self._producers
            for load in term_loads(producer)
            if load.buffer not in own and load.buffer.nbytes > SMALLEST_PREFETCHED_BYTES
            if any(e.op is Op.CALL and load.buffer in e.buffers for e in walk(producer.body))
        )
        return max(pairs, key=lambda pair: pair[1].nbytes, default=None)
