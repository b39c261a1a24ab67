"""Winograd's convolution on a CPU. All its stages have their vectors along the channels."""

import math
from collections.abc import Sequence
from functools import cache, partial

from tunewright.compiler.backends.cpu.target import CpuTarget
from tunewright.compiler.graph.definitions import Definition
from tunewright.compiler.rewrites.winograd.convolution import Convolution
from tunewright.compiler.rewrites.winograd.stages import Stages, Transform, winograd_stages
from tunewright.ops.templates.cpu import tiles
from tunewright.ops.templates.cpu.sweep import in_blocks, offer_threads, share, sweep
from tunewright.ops.templates.knobs import Config, Kind, Knobs
from tunewright.ops.templates.template import Draft, Template


class WinogradTemplate(Template):
    def __init__(self, convolution: Convolution, target: CpuTarget) -> None:
        super().__init__(convolution.contraction.formula)
        self.algorithms = {f"winograd{size}": size for size in convolution.tile_sizes}
        self._target = target
        self._lanes = target.lanes(convolution.contraction.reduce.dtype)
        self._build = cache(partial(winograd_stages, convolution))
        self._shape = cache(self._shape_for)

    def declare(self, knobs: Knobs) -> None:
        shape, points = self._shape(knobs["algorithm"])
        knobs.offer(Kind.CHOICE, "vectorize", ["columns"])
        knobs.offer(Kind.CHOICE, "pack_rows", ["whole", "block"])
        tiles.offer_tile(knobs, shape, self._target, spans_lines=True)
        tiles.offer_blocks(knobs, shape, self._target, points)
        filters = points * math.prod([*shape.depth, *shape.sides[1], shape.itemsize])
        tiles.offer_prefetch(knobs, [0, filters], self._target)
        offer_threads(knobs, *self.members)

    def definitions(self, config: Config) -> Sequence[Definition]:
        return self._stages(config).definitions

    def apply(self, draft: Draft, config: Config) -> None:
        stages = self._stages(config)
        threads = config["threads"]
        host = draft[stages.host.name]
        blocks = tiles.block_sizes(stages.product, stages.tiling.digits, config)
        block, inner = in_blocks(host, blocks, threads)
        sweep(host, self._target, inner=inner)
        axes = {axis: axis.name for axis in stages.core.axes}
        filters = stages.filters.second.name
        tiles.tile(draft[stages.core.name], stages.product, axes, config, self._lanes, filters)

        self._transform(draft, stages.result, threads=1)
        in_block = [stages.result.second, stages.core]
        for formula in reversed(stages.guard.of_image):
            sweep(draft[formula.name], self._target)
            in_block.append(formula)

        padded = draft[stages.tiling.padded.name]
        outer = sweep(padded, self._target)
        if config["pack_rows"] == "whole":
            share(padded, outer, threads)
            self._transform(draft, stages.image, threads)
        else:
            self._transform(draft, stages.image, threads=1)
            in_block += [stages.image.second, stages.tiling.padded]
        for formula in in_block:
            draft[formula.name].compute_at(block)
        self._prepare_filters(draft, stages, threads)

    def _prepare_filters(self, draft: Draft, stages: Stages, threads: int) -> None:
        self._transform(draft, stages.filters, threads)
        for formula in (stages.tiling.packed, *stages.guard.of_filters):
            loops = draft[formula.name]
            share(loops, sweep(loops, self._target), threads)

    def _transform(self, draft: Draft, transform: Transform, threads: int) -> None:
        """The first half is computed for one vector of the second."""
        halves = (
            (transform.first, transform.read_along, transform.down),
            (transform.second, transform.down, transform.along),
        )
        for formula, across, row in halves:
            loops = draft[formula.name]
            steps, lanes = loops.split(formula.axes[-1].name, self._lanes)
            loops.innermost(steps, across.name, row.name, lanes)
            loops.unroll(row.name)
            loops.vectorize(lanes)
        share(loops, loops.names[:-4], threads)
        draft[transform.first.name].compute_at(loops.site(steps))

    def _stages(self, config: Config) -> Stages:
        return self._build(self.algorithms[config["algorithm"]], config["tile_columns"])

    def _shape_for(self, algorithm: str) -> tuple[tiles.Shape, int]:
        stages = self._build(self.algorithms[algorithm], self._lanes)
        points = math.prod(axis.extent for axis in stages.product.batch)
        return tiles.Shape.of(stages.product, stages.tiling.digits, self._target), points
