"""Checking and timing compiled candidates, in the process that runs them."""

import time
from collections.abc import Sequence
from functools import partial

import numpy as np

from tunewright.compiler.backends.cpu.runtime import aligned_copy
from tunewright.compiler.backends.target import Binary, Target
from tunewright.compiler.errors import InputError
from tunewright.compiler.graph import canonical
from tunewright.compiler.graph.definitions import Graph
from tunewright.compiler.ir.dtypes import Array
from tunewright.compiler.runtime.signature import Signature
from tunewright.ops.routines import plainest
from tunewright.tuner.measuring.calibration import probes
from tunewright.tuner.measuring.inputs import harsh_inputs, random_inputs
from tunewright.tuner.measuring.messages import Job, Outcome, Recipe, Round
from tunewright.tuner.measuring.reference import Reference
from tunewright.tuner.measuring.timing import Neighbours, Pacer, Stopwatch, time_in_turns

_MOST_BYTES_KEPT = 2**27
_HOPELESS_WHEN_COLD = 10  # times the best so far
_COLD_START_SECONDS = 0.003


class _Setup:
    """A task's inputs, outputs and answer."""

    def __init__(self, job: Job) -> None:
        graph = canonical.decode(job.document, revive=plainest)
        self.signature = Signature.of(graph)
        self.pacer = Pacer()
        self.is_cold = job.cache == "cold"
        self.is_harsh = job.draw is not None
        for positive in (False, True):
            self.inputs = [aligned_copy(array) for array in _inputs(job, graph, positive)]
            self.reference = Reference(graph, self.inputs, is_mild=not self.is_harsh)
            if self.reference.is_telling or job.inputs:
                break
        self.outputs = [aligned_copy(np.asarray(output)) for output in self.reference.outputs]


def _inputs(job: Job, graph: Graph, positive: bool) -> Sequence[Array]:
    if job.draw is not None:
        return harsh_inputs(graph, job.seed, job.draw, positive)
    return job.inputs or random_inputs(graph, job.seed, positive)


class Bench:
    """Its public methods are the requests that a worker serves."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._setups: dict[str, _Setup] = {}

    def compile(self, recipe: Recipe) -> Binary | Outcome:
        try:
            return self._target.compile(recipe.schedule())
        except InputError as error:
            return Outcome("invalid", detail=str(error))

    def listing(self, recipe: Recipe) -> tuple[str, str]:
        schedule = recipe.schedule()
        return self._target.llvm_ir(schedule), self._target.assembly(schedule)

    def set_up(self, job: Job) -> list[str]:
        """Returns the keys of the jobs that are now set up."""
        self._setups = {key: setup for key, setup in self._setups.items() if not setup.is_harsh}
        while sum(setup.signature.nbytes for setup in self._setups.values()) > _MOST_BYTES_KEPT:
            del self._setups[next(iter(self._setups))]
        self._setups[job.key] = _Setup(job)
        return list(self._setups)

    def check(self, key: str, binary: Binary) -> Outcome:
        _, _, fault = self._check(self._setups[key], binary)
        return Outcome("wrong", detail=fault) if fault else Outcome("ok")

    def measure(self, key: str, binary: Binary, best: float) -> Outcome:
        watch, first, fault = self._check(self._setups[key], binary)
        if fault:
            return Outcome("wrong", detail=fault)
        if first > _HOPELESS_WHEN_COLD * best + _COLD_START_SECONDS:
            return Outcome("ok", first)
        pace = self._setups[key].pacer.time(watch, best)
        return Outcome("ok", watch.seconds, watch.spread, pace=pace)

    def compare(self, key: str, binaries: Sequence[Binary], seconds: float) -> Round:
        checked = [self._check(self._setups[key], binary) for binary in binaries]
        gauges = {name: Stopwatch(probe.timer) for name, probe in probes(self._target).items()}
        neighbours, watches = Neighbours(), [watch for watch, _, fault in checked if not fault]
        times = iter(time_in_turns(watches, seconds, list(gauges.values())))
        outcomes = [
            Outcome("wrong", detail=fault) if fault else Outcome("ok", next(times), watch.spread)
            for watch, _, fault in checked
        ]
        return Round(outcomes, dict(zip(gauges, times)), neighbours.share())

    def ceilings(self) -> dict[str, float]:
        """Operations and bytes a second."""
        found = probes(self._target)
        gauges = [Stopwatch(probe.timer) for probe in found.values()]
        time_in_turns(gauges, 0.05)
        return {
            name: probe.work / min(gauge.samples)
            for (name, probe), gauge in zip(found.items(), gauges)
        }

    def _check(self, setup: _Setup, binary: Binary) -> tuple[Stopwatch, float, str]:
        """A stopwatch for the bound call, the time of its first run, and what it got wrong."""
        executable = self._target.load(binary, setup.signature)
        marks = [parameter.const for parameter in setup.signature.inputs]
        entry = executable.bind([x for x, const in zip(setup.inputs, marks) if const])
        inputs = tuple(x for x, const in zip(setup.inputs, marks) if not const)
        setup.reference.poison(setup.outputs)
        executable.poison_scratch()
        start = time.perf_counter()
        entry(inputs, tuple(setup.outputs))
        # On a GPU that time is mostly copying, so it tells nothing.
        first = time.perf_counter() - start if self._target.shares_host_memory else 0.0
        stream = probes(self._target).get("memory") if setup.is_cold else None
        evict = partial(stream.timer, 1) if stream else None
        fault = setup.reference.fault(setup.outputs)
        return Stopwatch(executable.timer(entry, inputs, setup.outputs), evict), first, fault
