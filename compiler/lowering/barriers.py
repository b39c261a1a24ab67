"""Where the threads of a GPU block wait for each other, around the stages that they share."""

from collections.abc import Sequence
from typing import NamedTuple

from tunewright.compiler.ir.expr import Buffer
from tunewright.compiler.ir.loops import Barrier, LoopKind, Stmt
from tunewright.compiler.lowering.placement import Placement
from tunewright.compiler.schedule.stage import Stage

_REPEATING = (LoopKind.SERIAL, LoopKind.UNROLLED)


class Guest(NamedTuple):
    """A stage that is computed at a loop of another."""

    stage: Stage
    statement: Stmt


def with_barriers(guests: Sequence[Guest], host: Placement, loop: str) -> list[Stmt]:
    """The statements of one loop's guests. After them, every thread sees what they wrote."""
    repeating = [outer for outer in host.loops_down_to(loop) if outer.kind in _REPEATING]
    is_still_read = bool(host.variables_of(repeating))  # by threads in the iteration before
    unpublished: set[Buffer] = set()  # written by some threads, and not yet seen by all
    statements: list[Stmt] = []
    for stage, statement in guests:
        reads_too_soon = not unpublished.isdisjoint(stage.definition.reads)
        writes_too_soon = stage.is_cooperative and is_still_read
        if reads_too_soon or writes_too_soon:
            statements.append(Barrier())
            unpublished.clear()
            is_still_read = False
        statements.append(statement)
        if stage.is_cooperative:
            unpublished.update(stage.definition.outputs)
    if unpublished:
        statements.append(Barrier())
    return statements
