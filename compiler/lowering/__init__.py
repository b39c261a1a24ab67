"""From a schedule to the loop trees that the emitter prints."""

from collections.abc import Callable, Set
from dataclasses import dataclass

from tunewright.compiler.elementary.expansion import expand_functions
from tunewright.compiler.errors import ScheduleError
from tunewright.compiler.graph.definitions import known_buffers
from tunewright.compiler.ir.expr import Buffer, Op, node
from tunewright.compiler.ir.loops import BLOCKS, THREADS, LoopKind, Stmt, block
from tunewright.compiler.ir.printing import format_loops
from tunewright.compiler.ir.recursion import recursive
from tunewright.compiler.ir.reducers import Reducer, Values
from tunewright.compiler.lowering.blocking import block_long_sums
from tunewright.compiler.lowering.expand import expand_loops
from tunewright.compiler.lowering.flatten import flatten_accesses
from tunewright.compiler.lowering.gathers import shuffle_gathers
from tunewright.compiler.lowering.memory import Arena, pack_for_good, pack_while_live
from tunewright.compiler.lowering.nest import Nest, Style, nest_stages
from tunewright.compiler.lowering.peel import peel_loops
from tunewright.compiler.lowering.tails import separate_tails
from tunewright.compiler.lowering.threads import map_to_threads, thread_indices
from tunewright.compiler.lowering.transposes import transpose_in_registers
from tunewright.compiler.schedule import Schedule

Pass = Callable[[Stmt], Stmt]


@dataclass(frozen=True)
class Program:
    arguments: tuple[Buffer, ...]  # the inputs, then the outputs
    prepare: tuple[Stmt, ...]  # the stages that read only const inputs
    run: tuple[Stmt, ...]
    prepared: Arena  # what `prepare` leaves for `run`
    scratch: Arena  # the other whole tensors
    read_by_run: frozenset[Buffer]


def _passes(arguments: Set[Buffer], for_gpu: bool) -> list[Pass]:
    common: list[Pass] = [
        flatten_accesses,
        expand_functions,
        lambda statement: separate_tails(statement, thread_indices(statement)),
        peel_loops,
        expand_loops,
    ]
    if for_gpu:
        return [map_to_threads, *common]
    return [
        *common,
        transpose_in_registers,
        lambda statement: shuffle_gathers(statement, arguments),
    ]


@recursive
def lower(schedule: Schedule, fuses_multiply_add: bool = True, for_gpu: bool = False) -> Program:
    _check_kinds(schedule, for_gpu)
    graph = schedule.graph
    arguments = (*graph.inputs, *graph.outputs)
    passes = _passes(frozenset(arguments), for_gpu)

    def finish(statement: Stmt) -> Stmt:
        for step in passes:
            statement = step(statement)
        return statement

    nests = nest_stages(block_long_sums(schedule.stages), Style(fuses_multiply_add))
    early, late = _by_time(schedule, nests)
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


@recursive
def loop_nest(schedule: Schedule) -> str:
    """The loops that a schedule gives, before tails are peeled and loops written out."""
    nests = nest_stages(block_long_sums(schedule.stages), Style(False, _named_fold))
    early, late = (
        format_loops(block(nest.statement for nest in group)) for group in _by_time(schedule, nests)
    )
    return f"# once, in bind\n{early}\n# in each call\n{late}" if early else late


def _named_fold(reducer: Reducer, vectors: Values) -> Values:
    """For reading only: the real fold is a tree of shuffles."""
    if all(vector.lanes == 1 for vector in vectors):
        return vectors
    return tuple(node(Op.CALL, v.dtype, vectors, f"{reducer.name}_of_lanes") for v in vectors)


def _by_time(schedule: Schedule, nests: list[Nest]) -> tuple[list[Nest], list[Nest]]:
    """Those that read only const inputs, and the rest."""
    graph, definitions = schedule.graph, (stage.definition for stage in schedule.stages.values())
    known = known_buffers(graph.constants, definitions, graph.outputs)
    early = [nest for nest in nests if known.issuperset(nest.outputs)]
    return early, [nest for nest in nests if nest not in early]


def _check_kinds(schedule: Schedule, for_gpu: bool) -> None:
    foreign = (LoopKind.PARALLEL,) if for_gpu else (*BLOCKS, *THREADS)
    for stage in schedule.stages.values():
        for loop in (loop for loop in stage.loops if loop.kind in foreign):
            advice = (
                "use bind, or build for a CPU"
                if for_gpu
                else "use parallel, or build for cuda or cuda-sim"
            )
            raise ScheduleError(f"the loop {loop.name} of {stage.name} is {loop.kind}; {advice}")
