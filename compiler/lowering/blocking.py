"""Long float sums are added up in blocks, since rounding errors grow with a run's length."""

from collections.abc import Mapping

from tunewright.compiler.ir.expr import Op
from tunewright.compiler.ir.loops import LoopKind
from tunewright.compiler.ir.reducers import SUM
from tunewright.compiler.schedule import loop_steps
from tunewright.compiler.schedule.stage import Site, Stage

# Equal terms all round the same way, so plain sums drift sooner than sums of products.
_LONGEST_RUN_OF_TERMS = 256
_LONGEST_RUN_OF_PRODUCTS = 1024


def block_long_sums(stages: Mapping[str, Stage]) -> dict[str, Stage]:
    moved: dict[Site | None, Site] = {}
    blocked = {name: _blocked(stage, moved) for name, stage in stages.items()}
    for name, stage in blocked.items():
        while stage.site in moved:
            stage = blocked[name] = stage._replace(site=moved[stage.site])
    return blocked


def _blocked(stage: Stage, moved: dict[Site | None, Site]) -> Stage:
    """Give no accumulator a longer run than the limit. `moved` learns of loops that are split."""
    reduce = stage.definition.reduction
    if not reduce or reduce.reducer is not SUM or reduce.dtype.kind != "f":
        return stage
    limit = _LONGEST_RUN_OF_PRODUCTS if reduce.args[0].op is Op.MUL else _LONGEST_RUN_OF_TERMS
    extents = stage.extents()
    run = 1
    for position in reversed(range(len(stage.loops))):
        loop = stage.loops[position]
        run = 1 if loop.caches else run
        if not loop.reduces or loop.kind in (LoopKind.VECTOR, LoopKind.THREAD_X):
            continue
        extent, room = extents[loop.name], limit // run
        if extent <= room:
            run *= extent
        elif room < 4 and run > 1:
            return _blocked(loop_steps.cache_write(stage, loop.name), moved)
        else:
            plain = loop._replace(kind=LoopKind.SERIAL, caches=False)
            size = -(-extent // -(-extent // room))
            stage = loop_steps.split(
                stage.with_loops(position, position + 1, [plain]), loop.name, [size]
            )
            outer, inner = stage.loops[position : position + 2]
            parts = [outer._replace(caches=True), loop._replace(name=inner.name)]
            moved[Site(stage.name, loop.name)] = Site(stage.name, inner.name)
            return _blocked(stage.with_loops(position, position + 2, parts), moved)
    return stage
