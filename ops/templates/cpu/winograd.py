"""Winograd's convolution on a CPU. All its stages have their vectors along the channels."""

import math
from collections.abc import Sequence
from functools import cache

from tunewright.compiler.cpu.target import CpuTarget
from tunewright.compiler.graph import Definition
from tunewright.compiler.knobs import Config, Kind, Knobs
from tunewright.compiler.schedule.stage import Site
from tunewright.ops.templates.cpu import tiles
from tunewright.ops.templates.cpu.sweep import in_blocks, offer_threads, share, sweep
from tunewright.ops.templates.template import Draft, Loops, Template
from tunewright.ops.templates.winograd import Stages, Transform, Winograd


class WinogradTemplate(Template):
    def __init__(self, winograd: Winograd, target: CpuTarget) -> None:
        super().__init__(winograd.contraction.formula)
        self.algorithms = {f"winograd{tile}": tile for tile in winograd.tiles}
        self._target = target
        self._lanes = target.lanes(winograd.contraction.reduce.dtype)
        self._build = cache(winograd.stages)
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
        stages, target, threads = self._stages(config), self._target, config["threads"]
        host, core, padded, packed = (
            draft[f.name] for f in (stages.host, stages.core, stages.padded, stages.packed)
        )
        site, inner = in_blocks(
            host, tiles.block_sizes(stages.product, stages.digits, config), threads
        )
        sweep(host, target, inner=inner)
        axes, filters = (
            {axis: axis.name for axis in stages.core.axes},
            stages.filters[1].formula.name,
        )
        tiles.tile(core, stages.product, axes, config, self._lanes, filters)
        sweep(packed, target)
        outer = sweep(padded, target)
        is_whole = config["pack_rows"] == "whole"
        if is_whole:
            share(padded, outer, threads)
        pairs = (stages.result, stages.image, stages.filters)
        sites = [
            self._square(draft, pair, count)
            for pair, count in zip(pairs, (1, threads if is_whole else 1, threads))
        ]
        placed: list[tuple[Loops, Site]] = [(draft[stages.result[1].formula.name], site)]
        placed += [(draft[first.formula.name], at) for (first, _), at in zip(pairs, sites)]
        placed += [(core, site), (packed, sites[2])]
        if not is_whole:
            placed += [(draft[stages.image[1].formula.name], site), (padded, site)]
        for stage, at in placed:
            stage.compute_at(at)

    def _square(self, draft: Draft, pair: Sequence[Transform], threads: int) -> Site:
        """Both halves of a transform. Returns the first's site: one vector of the second."""
        for transform in pair:
            loops, channels = draft[transform.formula.name], transform.formula.axes[-1]
            steps, lanes = loops.split(channels.name, self._lanes)
            loops.innermost(steps, transform.across.name, transform.row.name, lanes)
            loops.unroll(transform.row.name)
            loops.vectorize(lanes)
        share(loops, loops.names[:-4], threads)
        return loops.site(steps)

    def _stages(self, config: Config) -> Stages:
        return self._build(self.algorithms[config["algorithm"]], config["tile_columns"])

    def _shape_for(self, algorithm: str) -> tuple[tiles.Shape, int]:
        stages = self._build(self.algorithms[algorithm], self._lanes)
        points = math.prod(axis.extent for axis in stages.product.batch)
        return tiles.Shape.of(stages.product, stages.digits, self._target), points
