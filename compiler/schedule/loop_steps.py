"""The steps that reshape and mark the loops of one stage."""

from collections.abc import Sequence

from tunewright.compiler.errors import ScheduleError, unknown_name
from tunewright.compiler.graph.definitions import unused_name
from tunewright.compiler.ir.loops import BLOCKS, THREADS, LoopKind
from tunewright.compiler.schedule.stage import Fuse, Loop, Split, Stage

MAX_THREADS = 1024


def split(stage: Stage, loop: str, sizes: Sequence[int]) -> Stage:
    position = stage.position(loop)
    whole = _unmarked("split", stage, position)
    if not sizes or not all(isinstance(size, int) and size > 0 for size in sizes):
        raise ScheduleError(f"split: the sizes for {loop} must be positive integers, not {sizes}")
    taken = _names(stage)
    parts = tuple(unused_name(f"{loop}_{level}", taken) for level in range(len(sizes) + 1))
    stage = stage.with_loops(position, position + 1, [Loop(part, whole.reduces) for part in parts])
    return stage._replace(relations=(*stage.relations, Split(loop, parts, tuple(sizes))))


def fuse(stage: Stage, loops: Sequence[str]) -> Stage:
    positions = [stage.position(loop) for loop in loops]
    if len(loops) < 2 or positions != list(range(positions[0], positions[0] + len(loops))):
        raise ScheduleError(
            f"fuse: give two or more adjacent loops of {stage.name}, outermost first; "
            f"its loops are {_listed(stage)}. Use reorder to bring them together."
        )
    roles = {_unmarked("fuse", stage, position).reduces for position in positions}
    if len(roles) > 1:
        raise ScheduleError(
            f"fuse: some of {', '.join(loops)} run over the output of {stage.name} and some over "
            "its reduction; fuse each kind apart"
        )
    whole = unused_name("_".join(loops), _names(stage))
    stage = stage.with_loops(positions[0], positions[-1] + 1, [Loop(whole, roles.pop())])
    return stage._replace(relations=(*stage.relations, Fuse(whole, tuple(loops))))


def reorder(stage: Stage, loops: Sequence[str]) -> Stage:
    positions = [stage.position(loop) for loop in loops]
    if len(set(positions)) != len(positions):
        raise ScheduleError(f"reorder: a loop of {stage.name} is named twice in {', '.join(loops)}")
    reordered = list(stage.loops)
    for target, source in zip(sorted(positions), positions):
        reordered[target] = stage.loops[source]
    return checked(stage._replace(loops=tuple(reordered)))


def mark(stage: Stage, loop: str, kind: LoopKind, threads: int = 1) -> Stage:
    position = stage.position(loop)
    if kind is LoopKind.VECTOR:
        stage.formula("vectorize")
    if kind is LoopKind.PARALLEL and stage.loops[position].reduces:
        spatial = ", ".join(other.name for other in stage.loops if not other.reduces)
        raise ScheduleError(
            f"parallel: {loop} is a reduction loop of {stage.name}, so its threads would race. "
            f"Use rfactor on it first{f', or choose from {spatial}' if spatial else ''}."
        )
    if kind in (*BLOCKS, *THREADS):
        _check_binding(stage, stage.loops[position], kind)
    if not (isinstance(threads, int) and 1 <= threads <= MAX_THREADS):
        raise ScheduleError(f"parallel: threads must be from 1 to {MAX_THREADS}, not {threads}")
    marked = stage.loops[position]._replace(kind=kind, threads=threads)
    return checked(stage.with_loops(position, position + 1, [marked]))


def cache_write(stage: Stage, loop: str) -> Stage:
    position = stage.position(loop)
    if not any(inner.reduces for inner in stage.loops[position + 1 :]):
        raise ScheduleError(
            f"cache_write: no reduction loop of {stage.name} lies inside {loop}, so there is "
            f"nothing to accumulate; its loops are {_listed(stage)}"
        )
    return stage.with_loops(position, position + 1, [stage.loops[position]._replace(caches=True)])


def prefetch(stage: Stage, tensor: str, loop: str) -> Stage:
    position, readable = (
        stage.position(loop),
        sorted(b.name for b in stage.formula("prefetch").reads),
    )
    if tensor not in readable:
        raise ScheduleError(f"{stage.name}: {unknown_name('tensor', tensor, readable)}")
    return stage.with_loops(
        position, position + 1, [stage.loops[position]._replace(prefetches=tensor)]
    )


def checked(stage: Stage) -> Stage:
    for loop in stage.loops[:-1]:
        if loop.kind is LoopKind.VECTOR:
            raise ScheduleError(
                f"the vector loop {loop.name} must be the innermost of {stage.name}, whose loops "
                f"would be {_listed(stage)}. Reorder first, or vectorize {stage.loops[-1].name}."
            )
    return stage


def _check_binding(stage: Stage, loop: Loop, kind: LoopKind) -> None:
    if loop.reduces and kind is not LoopKind.THREAD_X:
        raise ScheduleError(
            f"bind: {loop.name} is a reduction loop of {stage.name}, and only threadIdx.x can fold "
            "one. Bind it to that, or use rfactor on it first."
        )
    for other in (other for other in stage.loops if other.kind is kind and other is not loop):
        raise ScheduleError(f"bind: {other.name} of {stage.name} is already {kind}; fuse the two")


def _unmarked(step: str, stage: Stage, position: int) -> Loop:
    loop = stage.loops[position]
    if loop.kind is not LoopKind.SERIAL or loop.caches:
        state = "holds an accumulator" if loop.caches else f"is {loop.kind}"
        raise ScheduleError(
            f"{step}: {loop.name} of {stage.name} already {state}; {step} it before"
        )
    return loop


def _names(stage: Stage) -> set[str]:
    names = {loop.name for loop in stage.loops}
    for relation in stage.relations:
        names.update((relation.whole, *relation.parts))
    return names


def _listed(stage: Stage) -> str:
    return ", ".join(loop.name for loop in stage.loops)
