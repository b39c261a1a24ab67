"""Two fixed kernels whose times say how fast the machine is just now.

Logs keep those times, so what the kernels do must not change.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from tunewright.compiler.cpu.runtime import aligned_copy
from tunewright.compiler.cpu.target import CpuTarget
from tunewright.compiler.dtypes import F32
from tunewright.compiler.language import reductions
from tunewright.compiler.language.tensor import Tensor, compute, placeholder
from tunewright.compiler.language.tracing import trace
from tunewright.compiler.schedule import Schedule
from tunewright.compiler.signature import Signature
from tunewright.compiler.target import Target, Timer

STREAMED_BYTES = 2**26

_TILES_PER_THREAD = 1024
_DEPTH = 128


class Probe(NamedTuple):
    timer: Timer
    work: int  # operations, or bytes


@cache
def probes(target: Target) -> dict[str, Probe]:
    return {"compute": _arithmetic(target), "memory": streaming(target, STREAMED_BYTES)}


def streaming(target: Target, size: int) -> Probe:
    """Reads half that many bytes, and writes the other half."""
    elements = max(size // 8, 1)
    assert isinstance(target, CpuTarget)
    x = placeholder(elements)
    plain = _plain([x], compute(elements, lambda i: x[i] + 1, "y"))
    schedule = (
        plain.split("y", "i", 256, 2 * target.lanes(F32)).vectorize("y", "i_2").parallel("y", "i_0")
    )
    return Probe(_timer(target, schedule), 2 * x.buffer.nbytes)


def _arithmetic(target: Target) -> Probe:
    """A register tile whose operands stay in the first cache."""
    assert isinstance(target, CpuTarget)
    rows, vectors, lanes = 6, target.isa.registers // 8, target.lanes(F32)
    a, b = placeholder((_DEPTH, rows)), placeholder((_DEPTH, vectors * lanes))
    turns, k = reductions.reduce_axis(8, "turn"), reductions.reduce_axis(_DEPTH)
    shape = (_TILES_PER_THREAD // 8 * target.threads, rows, vectors * lanes)
    plain = _plain(
        [a, b], compute(shape, lambda t, i, j: reductions.sum(a[k, i] * b[k, j], [turns, k]), "y")
    )
    schedule = plain.split("y", "j", lanes).reorder("y", "turn", "k", "i", "j_0", "j_1")
    schedule = schedule.unroll("y", "i").unroll("y", "j_0").vectorize("y", "j_1").parallel("y", "t")
    return Probe(_timer(target, schedule), schedule.graph.operations)


def _plain(inputs: list[Tensor], output: Tensor) -> Schedule:
    return Schedule(trace(inputs, [output]))


def _timer(target: Target, schedule: Schedule) -> Timer:
    signature = Signature.of(schedule.graph)
    executable = target.load(target.compile(schedule), signature)
    inputs, outputs = (
        [aligned_copy(np.broadcast_to(p.dtype.type(1), p.shape)) for p in side]
        for side in signature
    )
    return executable.timer(executable.entry(), inputs, outputs)
