"""What a measurer is told of a task."""

import uuid
from collections.abc import Sequence
from typing import Any

from tunewright.compiler.errors import InputError
from tunewright.compiler.runtime.arrays import as_numpy
from tunewright.tuner.measuring.inputs import harsh_draws
from tunewright.tuner.measuring.measurer import Measurer
from tunewright.tuner.measuring.messages import Job
from tunewright.tuner.tasks.task import Task


def job_for(
    task: Task,
    measurer: Measurer,
    seed: int = 0,
    cache: str = "warm",
    inputs: Sequence[Any] | None = None,
) -> Job:
    signature = task.signature
    # The inputs twice, the outputs with their reference, and the stages on the way to that.
    needed = 2 * signature.nbytes + sum(b.nbytes for d in task.graph.definitions for b in d.outputs)
    if needed > (available := measurer.memory_bytes):
        raise InputError(
            f"measuring {task} needs {needed / 1e9:,.1f} GB, "
            f"and the machine has {available / 1e9:,.1f} GB of memory"
        )
    if inputs is None:
        return Job(uuid.uuid4().hex, task.document, None, seed, cache, harsh_draws(signature))
    if len(inputs) != len(signature.inputs):
        raise InputError(f"inputs must hold {len(signature.inputs)} arrays, not {len(inputs)}")
    arrays = [as_numpy(value, parameter.name) for parameter, value in zip(signature.inputs, inputs)]
    for parameter, array in zip(signature.inputs, arrays):
        parameter.check(array.dtype, array.shape)
    return Job(uuid.uuid4().hex, task.document, arrays, seed, cache)
