"""Measuring on this machine: several workers compile, then one times while all else waits."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from multiprocessing.connection import wait
from typing import Any, TypeAlias

from tunewright.compiler.backends.cpu import host
from tunewright.compiler.backends.target import Binary, Target
from tunewright.tuner.errors import TuningError
from tunewright.tuner.measuring.measurer import Candidate, Measurer
from tunewright.tuner.measuring.messages import Job, Outcome, Recipe, Round, code_digest
from tunewright.tuner.measuring.worker import Worker, WorkerLost

_MOST_WORKERS = 4
_CANDIDATES_PER_WORKER = 3
_REQUESTS_PER_LIFE = 1500  # LLVM never gives all its memory back
_COMPILE_TIMEOUT = 60.0
_SHORTEST_TIMEOUT = 3.0
_FIRST_TIMEOUT = 120.0  # while no time is known
_SLOWEST_AWAITED = 200  # times the best so far
_DONE = object()

Entrant: TypeAlias = Binary | Outcome  # the latter for one that has already failed
# Entered with True around timing, and with False around other work.
Gate = Callable[[bool], AbstractContextManager[object]]


def open_gate(is_timing: bool) -> AbstractContextManager[object]:
    return nullcontext()


class LocalMeasurer(Measurer):
    def __init__(
        self,
        target: Target,
        timeout: float | None = None,
        workers: int | None = None,
        gate: Gate = open_gate,
    ) -> None:
        target.check_runnable()
        self.target, self.memory_bytes = target, host.memory_bytes()
        self._gate = gate
        self._timeout = timeout
        self._workers = [
            Worker(target) for _ in range(workers or min(host.threads(), _MOST_WORKERS))
        ]
        self._queue: list[tuple[Job, Candidate, float]] = []
        self._measured: set[tuple[str, str]] = set()  # by the job's key and the code's digest
        self._vetted: set[tuple[str, str]] = set()  # those that passed the harsh inputs

    @property
    def free_slots(self) -> int:
        return _CANDIDATES_PER_WORKER * len(self._workers) - len(self._queue)

    @property
    def pending(self) -> int:
        return len(self._queue)

    def submit(self, job: Job, candidate: Candidate, best: float) -> None:
        self._queue.append((job, candidate, best))

    def collect(self, idle_work: Iterable[object] = ()) -> Iterator[tuple[Candidate, Outcome]]:
        queue, self._queue = self._queue, []
        if not queue:
            return
        fastest = math.inf
        with self._gate(False):
            binaries = self._compile(queue[0][0], [c for _, c, _ in queue], iter(idle_work))
        for (job, candidate, best), compiled in zip(queue, binaries):
            outcome = (
                compiled
                if isinstance(compiled, Outcome)
                else self._measure(job, compiled, min(best, fastest), candidate.may_skip)
            )
            fastest = min(fastest, outcome.seconds or math.inf)
            yield candidate, outcome

    def abandon(self) -> None:
        self._queue.clear()

    def compare(
        self, job: Job, candidates: Sequence[Candidate], seconds: float, slowest: float
    ) -> Round:
        harsh = job.harsh_jobs()
        with self._gate(False):
            compiled = self._compile(harsh[0] if harsh else job, candidates, iter(()))
        vetted = self._vet(job, compiled)
        result = self._time_in_turns(job, vetted, seconds, slowest)
        outcomes = [
            outcome._replace(code=code_digest(binary)) if isinstance(binary, Binary) else outcome
            for binary, outcome in zip(compiled, result.outcomes)
        ]
        return result._replace(outcomes=outcomes)

    def _vet(self, job: Job, entrants: Sequence[Entrant]) -> list[Entrant]:
        """Each binary that fails on the harsh inputs gives way to its outcome."""
        vetted = list(entrants)
        unchecked = {
            place: binary
            for place, binary in enumerate(entrants)
            if isinstance(binary, Binary) and (job.key, code_digest(binary)) not in self._vetted
        }
        for harsh in job.harsh_jobs():
            for place, binary in list(unchecked.items()):
                outcome = self._ask(harsh, "check", binary, timeout=self._patience(math.inf))
                if outcome.status != "ok":
                    vetted[place] = self._failure(job, binary, outcome.detail)
                    del unchecked[place]
        self._vetted.update((job.key, code_digest(binary)) for binary in unchecked.values())
        return vetted

    def _failure(self, job: Job, binary: Binary, detail: str) -> Outcome:
        """Of one that failed on harsh inputs. A crash counts as wrong, so that it can never win."""
        on_mild = self._ask(job, "check", binary, timeout=self._patience(math.inf))
        if on_mild.status != "ok":
            return on_mild
        return Outcome("wrong", detail=f"on harsh inputs, {detail}")

    def _time_in_turns(
        self, job: Job, entrants: Sequence[Entrant], seconds: float, slowest: float
    ) -> Round:
        binaries = [binary for binary in entrants if isinstance(binary, Binary)]
        timeout = seconds + _FIRST_TIMEOUT / 4 + len(binaries) * self._patience(slowest)
        try:
            worker = self._ready(job)
            with self._gate(True):
                result: Round = worker.call("compare", job.key, binaries, seconds, timeout=timeout)
        except WorkerLost as lost:
            # One of them brought the worker down. Alone, it shows which.
            alone = [x if isinstance(x, Outcome) else self._run(job, x, slowest) for x in entrants]
            sound = sum(outcome.status == "ok" for outcome in alone)
            if sound in (0, len(binaries)):
                return Round([lost.outcome if o.status == "ok" else o for o in alone], {})
            rest = [x if outcome.status == "ok" else outcome for x, outcome in zip(entrants, alone)]
            return self._time_in_turns(job, rest, seconds, slowest)
        timed = iter(result.outcomes)
        return result._replace(
            outcomes=[x if isinstance(x, Outcome) else next(timed) for x in entrants]
        )

    def ceilings(self) -> dict[str, float]:
        found: dict[str, float] = self._alive(0).call("ceilings", timeout=_FIRST_TIMEOUT)
        return found

    def listing(self, recipe: Recipe) -> tuple[str, str]:
        """The LLVM IR and the assembly."""
        found: tuple[str, str] = self._alive(0).call("listing", recipe, timeout=_COMPILE_TIMEOUT)
        return found

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def _alive(self, number: int) -> Worker:
        worker = self._workers[number]
        if worker.is_closed or worker.requests > _REQUESTS_PER_LIFE:
            worker.close()
            worker = self._workers[number] = Worker(self.target)
        return worker

    def _ready(self, job: Job) -> Worker:
        """The worker that times, with the job's inputs and reference."""
        worker = self._alive(0)
        if job.key not in worker.jobs:
            with self._gate(False):
                worker.send("set_up", job)
                self._await_set_up(worker)
        return worker

    def _await_set_up(self, worker: Worker) -> None:
        try:
            worker.jobs = worker.receive(None)
        except WorkerLost as lost:
            raise TuningError(
                f"the reference result could not be worked out: {lost.outcome.detail}"
            ) from None

    def _compile(
        self, job: Job, candidates: Sequence[Candidate], idle_work: Iterator[object]
    ) -> list[Any]:
        """A binary or an outcome for each. The first worker sets the job up meanwhile."""
        results: list[Any] = [None] * len(candidates)
        waiting, working = deque(enumerate(candidates)), dict[int, tuple[int | None, float]]()
        if job.key not in self._alive(0).jobs:
            self._workers[0].send("set_up", job)
            working[0] = None, math.inf
        while waiting or working:
            for number in range(len(self._workers)):
                if waiting and number not in working:
                    position, candidate = waiting.popleft()
                    self._alive(number).send("compile", candidate.recipe)
                    working[number] = position, time.monotonic() + _COMPILE_TIMEOUT
            patience = 1.0 if next(idle_work, _DONE) is _DONE else 0
            answered = wait([self._workers[number].connection for number in working], patience)
            for number, (position_or_none, deadline) in list(working.items()):
                worker = self._workers[number]
                if worker.connection in answered or time.monotonic() > deadline:
                    del working[number]
                    if position_or_none is None:
                        self._await_set_up(worker)
                        continue
                    try:
                        results[position_or_none] = worker.receive(0)
                    except WorkerLost as lost:
                        results[position_or_none] = lost.outcome._replace(
                            detail=f"while compiling: {lost.outcome.detail}"
                        )
        return results

    def _measure(self, job: Job, binary: Binary, best: float, may_skip: bool) -> Outcome:
        code = code_digest(binary)
        if may_skip and (job.key, code) in self._measured:
            return Outcome("duplicate")
        self._measured.add((job.key, code))
        return self._run(job, binary, best)._replace(code=code)

    def _run(self, job: Job, binary: Binary, best: float) -> Outcome:
        return self._ask(job, "measure", binary, best, timeout=self._patience(best))

    def _ask(self, job: Job, request: str, *arguments: Any, timeout: float) -> Outcome:
        """A request that runs a candidate."""
        worker = self._ready(job)
        try:
            with self._gate(True):
                outcome: Outcome = worker.call(request, job.key, *arguments, timeout=timeout)
        except WorkerLost as lost:
            return lost.outcome
        if outcome.status == "wrong":  # it may have written anywhere
            worker.close()
        return outcome

    def _patience(self, best: float) -> float:
        return self._timeout or (
            _FIRST_TIMEOUT if best == math.inf else _SHORTEST_TIMEOUT + _SLOWEST_AWAITED * best
        )
