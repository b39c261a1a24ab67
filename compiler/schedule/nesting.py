"""The rules for computing one stage inside the loops of another."""

from collections.abc import Iterator, Mapping

from tunewright.compiler.errors import ScheduleError
from tunewright.compiler.graph.definitions import Formula
from tunewright.compiler.ir.expr import Op, walk
from tunewright.compiler.ir.loops import BLOCKS, LoopKind
from tunewright.compiler.schedule.stage import Site, Stage


def enclosing_sites(stages: Mapping[str, Stage], stage: Stage) -> Iterator[Site]:
    """Where the stage is computed, where that stage is computed, and so on outwards."""
    while stage.site:
        yield stage.site
        stage = stages[stage.site.stage]


def check_nesting(stages: Mapping[str, Stage]) -> None:
    for stage in stages.values():
        if stage.site:
            _check_site(stages, stage, stage.site)
    for stage in stages.values():
        if parallel := [loop.name for loop in stage.loops if loop.kind is LoopKind.PARALLEL]:
            for site in enclosing_sites(stages, stage):
                host = stages[site.stage]
                around = host.loops[: host.position(site.loop) + 1]
                parallel += [loop.name for loop in around if loop.kind is LoopKind.PARALLEL]
        if len(parallel) > 1:
            raise ScheduleError(
                f"{stage.name} would run inside two parallel loops, {' and '.join(parallel)}; "
                "fuse them, or keep only the outer one"
            )


def _check_site(stages: Mapping[str, Stage], stage: Stage, site: Site) -> None:
    host = stages.get(site.stage)
    if host is None or site.loop not in [loop.name for loop in host.loops]:
        raise ScheduleError(
            f"{stage.name} is computed at {site.loop} of {site.stage}, which this step would "
            "remove; take it before compute_at"
        )
    position = host.position(site.loop)
    problem = f"{stage.name} cannot be computed at {site.loop} of {host.name}"
    if host.loops[position].kind is LoopKind.VECTOR:
        raise ScheduleError(f"{problem}, a vector loop; choose a loop outside it, or inline it")
    if any(loop.kind in BLOCKS for loop in stage.loops):
        raise ScheduleError(f"{problem}, since it binds blocks of its own; bind only threads")
    if host.site and stage.is_cooperative:
        raise ScheduleError(
            f"{problem}, since it binds threads; choose a loop of {host.site.stage}"
        )
    (buffer,) = stage.definition.outputs
    for reader in stages.values():
        if buffer not in reader.definition.reads:
            continue
        if any(loop.prefetches == stage.name for loop in reader.loops):
            raise ScheduleError(
                f"{problem}, since {reader.name} prefetches it; choose one of the two"
            )
        if reader.is_cooperative and reader is not host and not stage.is_cooperative:
            raise ScheduleError(
                f"{problem}, since {reader.name} reads it for the whole block; bind its threads too"
            )
        if reader is host:
            if any(loop.reduces for loop in host.loops[: position + 1]) and _epilogue_reads(
                host, stage
            ):
                raise ScheduleError(
                    f"{problem}, since it is read after the reduction; choose a loop outside it"
                )
        elif not any(
            outer.stage == host.name and host.position(outer.loop) >= position
            for outer in enclosing_sites(stages, reader)
        ):
            raise ScheduleError(
                f"{problem}, since {reader.name} reads it outside that loop; "
                f"compute {reader.name} there first, or leave {stage.name} whole"
            )


def _epilogue_reads(host: Stage, stage: Stage) -> bool:
    assert isinstance(host.definition, Formula)
    outside = walk(host.definition.body, into=lambda expr: expr.op is not Op.REDUCE)
    return any(e.op is Op.LOAD and e.buffer in stage.definition.outputs for e in outside)
