"""From a schedule to the loop trees that the emitter prints."""

from collections.abc import Callable
from dataclasses import dataclass

from tunewright.compiler.elementary.expansion import expand_functions
from tunewright.compiler.graph import known_buffers
from tunewright.compiler.ir.expr import Buffer
from tunewright.compiler.ir.loops import Stmt, block
from tunewright.compiler.ir.printing import format_loops
from tunewright.compiler.lowering.blocking import block_long_sums
from tunewright.compiler.lowering.expand import expand_loops
from tunewright.compiler.lowering.flatten import flatten_accesses
from tunewright.compiler.lowering.gathers import shuffle_gathers
from tunewright.compiler.lowering.memory import Arena, pack_for_good, pack_while_live
from tunewright.compiler.lowering.nest import nest_stages
from tunewright.compiler.lowering.peel import peel_loops
from tunewright.compiler.lowering.tails import separate_tails
from tunewright.compiler.lowering.transposes import transpose_in_registers
from tunewright.compiler.schedule import Schedule


@dataclass(frozen=True)
class Program:
    arguments: tuple[Buffer, ...]  # the inputs, then the outputs
    prepare: tuple[Stmt, ...]  # the stages that read only const inputs
    run: tuple[Stmt, ...]
    prepared: Arena  # what `prepare` leaves for `run`
    scratch: Arena  # the other whole tensors
    read_by_run: frozenset[Buffer]


def lower(schedule: Schedule, fuses_multiply_add: bool = True) -> Program:
    graph = schedule.graph
    arguments = (*graph.inputs, *graph.outputs)
    passes: list[Callable[[Stmt], Stmt]] = [
        flatten_accesses,
        expand_functions,
        separate_tails,
        peel_loops,
        expand_loops,
        transpose_in_registers,
        lambda statement: shuffle_gathers(statement, frozenset(arguments)),
    ]

    def finish(statement: Stmt) -> Stmt:
        for step in passes:
            statement = step(statement)
        return statement

    nests = nest_stages(block_long_sums(schedule.stages), fuses_multiply_add)
    known = known_buffers(
        graph.constants, (s.definition for s in schedule.stages.values()), arguments
    )
    early = [nest for nest in nests if known.issuperset(nest.outputs)]
    late = [nest for nest in nests if nest not in early]
    read_by_run = frozenset(buffer for nest in late for buffer in nest.reads)
    prepared = pack_for_good(b for nest in early for b in nest.outputs if b in read_by_run)
    return Program(
        arguments,
        tuple(finish(nest.statement) for nest in early),
        tuple(finish(nest.statement) for nest in late),
        prepared,
        pack_while_live([*early, *late], {*arguments, *prepared.offsets}),
        read_by_run,
    )


def loop_nest(schedule: Schedule) -> str:
    """The loops that a schedule gives, before tails are peeled and loops written out."""
    nests = nest_stages(block_long_sums(schedule.stages), fuses_multiply_add=False)
    return format_loops(block(nest.statement for nest in nests))
