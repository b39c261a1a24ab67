"""Running a model: weights packed once, buffers reused, nothing between kernels but the calls."""

import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from tunewright.compiler.cpu.runtime import aligned_bytes
from tunewright.compiler.dtypes import SHORT_NAMES, Array
from tunewright.compiler.errors import ArgumentTypeError, unknown_name
from tunewright.compiler.kernel import Kernel, as_numpy
from tunewright.compiler.signature import Parameter
from tunewright.compiler.target import Entry, Target
from tunewright.tuner.dispatch import build
from tunewright.tuner.models.network import Network, Node, Value
from tunewright.tuner.models.partition import Step, partition
from tunewright.tuner.task import Task


class Share(NamedTuple):
    workload: str
    origin: str
    calls: int
    seconds: float  # of all its calls in one run


class Profile(list[Share]):
    """The slowest kernel first."""

    def __str__(self) -> str:
        total = sum(share.seconds for share in self)
        lines = (
            f"{s.seconds * 1e3:8.3f} ms {s.seconds / total:6.1%} {s.calls:3}x {s.origin:8} "
            f"{s.workload}"
            for s in self
        )
        return "\n".join([*lines, f"{total * 1e3:8.3f} ms in all"])


class Model:
    """Call it with its inputs by name. Returns an array, or a tuple of several."""

    def __init__(self, network: Network, target: str | Target) -> None:
        steps = list(partition(network))
        self.kernels: dict[Task, Kernel] = {
            task: build(task, target) for task in dict.fromkeys(s.task for s in steps)
        }
        self.inputs = {
            name: Parameter(name, SHORT_NAMES[x.dtype], x.shape)
            for name, x in network.inputs.items()
        }
        self.output_names = list(network.outputs)
        self._lock = threading.Lock()  # there is one set of buffers
        self._tasks = [step.task for step in steps]
        self._memory = _plan_memory(network, steps)
        self._arrays = {name: self._view(node, node.shape) for name, node in network.inputs.items()}
        self._results = [self._view(value, value.shape) for value in network.outputs.values()]
        self._calls = [self._bound(step) for step in steps]

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        with self._lock:
            self._load(arrays, named)
            for entry, inputs, outputs in self._calls:
                entry(inputs, outputs)
            results = tuple(result.copy() for result in self._results)
        return results if len(results) != 1 else results[0]

    def profile(self, runs: int = 20, /, **named: Any) -> Profile:
        """Where the time goes: the median over that many runs, for each distinct kernel."""
        samples = [list[float]() for _ in self._calls]
        with self._lock:
            self._load((), named)
            for _ in range(runs):
                for times, (entry, inputs, outputs) in zip(samples, self._calls):
                    start = time.perf_counter()
                    entry(inputs, outputs)
                    times.append(time.perf_counter() - start)
        medians = defaultdict(list)
        for task, times in zip(self._tasks, samples):
            medians[task].append(statistics.median(times))
        shares = (
            Share(str(task), self.kernels[task].origin, len(times), sum(times))
            for task, times in medians.items()
        )
        return Profile(sorted(shares, key=lambda share: -share.seconds))

    def _load(self, arrays: Sequence[Any], named: dict[str, Any]) -> None:
        for name in named.keys() - self.inputs.keys():
            raise ArgumentTypeError(unknown_name("input", name, self.inputs))
        given = dict(zip(self.inputs, arrays)) | named
        if len(given) != len(self.inputs) or len(arrays) + len(named) != len(given):
            raise ArgumentTypeError(
                f"the model takes each of these inputs once: {', '.join(self.inputs)}"
            )
        for name, value in given.items():
            array = as_numpy(value, name)
            self.inputs[name].check(array.dtype, array.shape)
            self._arrays[name][...] = array

    def _view(self, value: Value, shape: tuple[int, ...]) -> Array:
        if isinstance(value, np.ndarray):
            return value.reshape(shape)
        return (
            self._memory[_stored(value, self._memory)][: _bytes(value)]
            .view(value.dtype)
            .reshape(shape)
        )

    def _bound(self, step: Step) -> tuple[Entry, tuple[Array, ...], tuple[Array, ...]]:
        kernel = self.kernels[step.task]
        arrays = [
            (self._view(value, p.shape), p.const) for value, p in zip(step.inputs, kernel.inputs)
        ]
        bound = kernel.bind(*(array for array, const in arrays if const))
        outputs = tuple(self._view(node, node.shape) for node in step.outputs)
        return bound.entry, tuple(array for array, const in arrays if not const), outputs


def _bytes(node: Node) -> int:
    return Parameter("", SHORT_NAMES[node.dtype], node.shape).nbytes


def _stored(node: Node, written: Container[Node]) -> Node:
    """A reshape that no step writes is a view of its operand."""
    return node if node in written else node.arguments[0]


def _plan_memory(network: Network, steps: Sequence[Step]) -> dict[Node, Array]:
    """A result takes the buffer that was freed last, which is the likeliest to be in cache."""
    written = {*network.inputs.values(), *(node for step in steps for node in step.outputs)}
    last_use: dict[Node, int] = {}
    for number, step in enumerate(steps):
        last_use |= dict.fromkeys(
            (_stored(x, written) for x in (*step.outputs, *step.inputs) if isinstance(x, Node)),
            number,
        )
    kept = [
        *network.inputs.values(),
        *(_stored(x, written) for x in network.outputs.values() if isinstance(x, Node)),
    ]
    last_use |= dict.fromkeys(kept, len(steps))
    slots = {node: number for number, node in enumerate(network.inputs.values())}
    sizes, free = [*map(_bytes, slots)], list[int]()
    for number, step in enumerate(steps):
        for node in step.outputs:
            if not free:
                free.append(len(sizes))
                sizes.append(0)
            slots[node] = free.pop()
            sizes[slots[node]] = max(sizes[slots[node]], _bytes(node))
        free += (slots[node] for node, last in last_use.items() if last == number)
    buffers = [aligned_bytes(size) for size in sizes]
    return {node: buffers[slot] for node, slot in slots.items()}
