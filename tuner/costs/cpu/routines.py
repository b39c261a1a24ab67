"""What a routine costs. Trip counts that depend on the data are guessed."""

import math

from tunewright.compiler.caching import memoized
from tunewright.compiler.graph.definitions import Routine
from tunewright.compiler.ir import loops
from tunewright.compiler.ir.expr import walk
from tunewright.compiler.ir.loops import Allocate, For, If, LoopKind, Stmt, While
from tunewright.tuner.costs.cpu.facts import Footprints, InnerLoop, Run, Traffic

_OPERATIONS_PER_CYCLE = 4
_GUESSED_TRIPS = 4
_GUESSED_SHARE_TAKEN = 0.5  # by each side of a branch


@memoized(maxsize=256)
def routine_run(routine: Routine) -> Run:
    statements = list(loops.descendants(routine.body))
    points = math.prod(axis.extent for axis in routine.axes)
    held = sum(inner.buffer.nbytes for inner in statements if isinstance(inner, Allocate))
    moved = sum(buffer.nbytes for buffer in (*routine.reads, *routine.outputs))
    return Run(
        issue=points * _cycles(routine.body),
        traffic=Traffic(l1=moved, l2=moved),
        footprints=Footprints(inner_loop=held, next_loop=held, stage=moved),
        inner_loop=InnerLoop(
            lanes=max(expr.lanes for expr in walk(*loops.expressions(routine.body), *routine.axes)),
            work=len(statements),
            conditions=len([inner for inner in statements if isinstance(inner, If | While)]),
        ),
    )


def _cycles(statement: Stmt) -> float:
    operations = [expr for expr in walk(*loops.own_expressions(statement)) if expr.args]
    inside = sum(map(_cycles, loops.children(statement)))
    return len(operations) / _OPERATIONS_PER_CYCLE + inside * _trips(statement)


def _trips(statement: Stmt) -> float:
    """How many times its children run, for each time that it does."""
    match statement:
        case For(var, start, stop) if statement.kind is not LoopKind.VECTOR:
            return max(min(var.extent, stop.range[1] - start.range[0]), 0)
        case While():
            return _GUESSED_TRIPS
        case If():
            return _GUESSED_SHARE_TAKEN
    return 1
