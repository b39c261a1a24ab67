"""Two fixed kernels whose times say how fast the machine is just now.

Logs keep those times, so what the kernels do must not change.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from tunewright.compiler.backends.cpu.runtime import aligned_copy
from tunewright.compiler.backends.cpu.target import CpuTarget
from tunewright.compiler.backends.target import Target, Timer
from tunewright.compiler.ir.dtypes import F32
from tunewright.compiler.language import reductions
from tunewright.compiler.language.tensor import Tensor, compute, placeholder
from tunewright.compiler.language.tracing import trace
from tunewright.compiler.runtime.signature import Signature
from tunewright.compiler.schedule import Schedule

STREAMED_BYTES = 2**26

_TILES_PER_THREAD = 128
_GPU_TILES = 2**18
_GPU_SCALE = 8  # past its cache
_DEPTH = 128


class Probe(NamedTuple):
    timer: Timer
    work: int  # operations, or bytes


@cache
def probes(target: Target) -> dict[str, Probe]:
    if target.is_simulated:  # its times mean nothing
        return {}
    scale = 1 if isinstance(target, CpuTarget) else _GPU_SCALE
    return {"compute": _arithmetic(target), "memory": streaming(target, scale * STREAMED_BYTES)}


def streaming(target: Target, size: int) -> Probe:
    """Reads half that many bytes, and writes the other half."""
    elements = max(size // 8, 1)
    x = placeholder(elements)
    schedule = _plain([x], compute(elements, lambda i: x[i] + 1, "y"))
    if isinstance(target, CpuTarget):
        schedule = schedule.split("y", "i", 256, 2 * target.lanes(F32)).parallel("y", "i_0")
    else:
        schedule = (
            schedule.split("y", "i", 256, 4)
            .bind("y", "i_0", "blockIdx.x")
            .bind("y", "i_1", "threadIdx.x")
        )
    return Probe(_timer(target, schedule.vectorize("y", "i_2")), 2 * x.buffer.nbytes)


def _arithmetic(target: Target) -> Probe:
    """A register tile whose operands stay in the first cache."""
    rows, vectors, lanes, tiles = 8, 2, 4, _GPU_TILES
    if isinstance(target, CpuTarget):
        rows, vectors, lanes = 6, target.isa.registers // 8, target.lanes(F32)
        tiles = _TILES_PER_THREAD * target.threads
    a, b = placeholder((_DEPTH, rows)), placeholder((_DEPTH, vectors * lanes))
    turns, k = reductions.reduce_axis(8, "turn"), reductions.reduce_axis(_DEPTH)
    sums = compute(
        (tiles, rows, vectors * lanes),
        lambda t, i, j: reductions.sum(a[k, i] * b[k, j], [turns, k]),
        "y",
    )
    schedule = (
        _plain([a, b], sums).split("y", "j", lanes).reorder("y", "turn", "k", "i", "j_0", "j_1")
    )
    schedule = schedule.unroll("y", "i").unroll("y", "j_0").vectorize("y", "j_1")
    if isinstance(target, CpuTarget):
        schedule = schedule.parallel("y", "t")
    else:
        schedule = (
            schedule.split("y", "t", 128)
            .bind("y", "t_0", "blockIdx.x")
            .bind("y", "t_1", "threadIdx.x")
        )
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
