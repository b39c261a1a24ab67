"""Measuring on this machine: several workers compile, then one times while all else waits."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias

from tunewright.compiler.backends.cpu import host
from tunewright.compiler.backends.target import Binary, Target
from tunewright.tuner.measuring.measurer import Candidate, Measurer
from tunewright.tuner.measuring.messages import Job, Listing, Outcome, Recipe, Round, code_digest
from tunewright.tuner.measuring.worker import Worker, WorkerLost
from tunewright.tuner.measuring.worker_pool import (
    COMPILE_TIMEOUT,
    Compiled,
    WorkerPool,
    await_set_up,
)

_MOST_WORKERS = 4
_CANDIDATES_PER_WORKER = 3
_SHORTEST_TIMEOUT = 3.0
_FIRST_TIMEOUT = 120.0  # while no time is known
_CALIBRATION_TIMEOUT = 30.0  # what a round may take besides its candidates
_SLOWEST_AWAITED = 200  # times the best so far


class Activity(Enum):
    PREPARING = auto()  # compiling, or working out a reference
    TIMING = auto()


# It is entered around each activity, so that other measurers on the host can keep out of the way.
Gate: TypeAlias = Callable[[Activity], AbstractContextManager[object]]


class _Submission(NamedTuple):
    job: Job
    candidate: Candidate
    best: float


class LocalMeasurer(Measurer):
    def __init__(
        self,
        target: Target,
        *,
        timeout: float | None = None,
        workers: int | None = None,
        gate: Gate = nullcontext,
    ) -> None:
        target.check_runnable()
        self.target = target
        self.memory_bytes = host.memory_bytes()
        self._gate = gate
        self._given_timeout = timeout
        self._workers = WorkerPool(target, workers or min(host.threads(), _MOST_WORKERS))
        self._queue: list[_Submission] = []
        # Both by the job's key and the code's digest.
        self._measured: set[tuple[str, str]] = set()
        self._passed_harsh: set[tuple[str, str]] = set()

    @property
    def free_slots(self) -> int:
        return _CANDIDATES_PER_WORKER * len(self._workers) - len(self._queue)

    @property
    def pending(self) -> int:
        return len(self._queue)

    def submit(self, job: Job, candidate: Candidate, best: float) -> None:
        self._queue.append(_Submission(job, candidate, best))

    def collect(self, idle_work: Iterable[object] = ()) -> Iterator[tuple[Candidate, Outcome]]:
        batch = self._queue
        self._queue = []
        if not batch:
            return
        recipes = [submission.candidate.recipe for submission in batch]
        with self._gate(Activity.PREPARING):
            all_compiled = self._workers.compile(batch[0].job, recipes, idle_work)
        fastest = math.inf
        for (job, candidate, best), compiled in zip(batch, all_compiled):
            if isinstance(compiled, Outcome):
                outcome = compiled
            else:
                to_beat = min(best, fastest)
                outcome = self._trial(job, compiled, to_beat, may_skip=candidate.may_skip)
            fastest = min(fastest, outcome.seconds or math.inf)
            yield candidate, outcome

    def abandon(self) -> None:
        self._queue.clear()

    def compare(
        self, job: Job, candidates: Sequence[Candidate], seconds: float, slowest: float
    ) -> Round:
        first_job = next(iter(job.harsh_jobs()), job)
        with self._gate(Activity.PREPARING):
            compiled = self._workers.compile(first_job, [each.recipe for each in candidates])
        result = self._time_in_turns(job, self._check_harshly(job, compiled), seconds, slowest)
        outcomes = [
            outcome._replace(code=code_digest(binary)) if isinstance(binary, Binary) else outcome
            for binary, outcome in zip(compiled, result.outcomes)
        ]
        return result._replace(outcomes=outcomes)

    def ceilings(self) -> dict[str, float]:
        """Operations and bytes a second, by the name of the probe."""
        found: dict[str, float] = self._workers.first().call("ceilings", timeout=_FIRST_TIMEOUT)
        return found

    def listing(self, recipe: Recipe) -> Listing:
        found: Listing = self._workers.first().call("listing", recipe, timeout=COMPILE_TIMEOUT)
        return found

    def close(self) -> None:
        self._workers.close()

    def _check_harshly(self, job: Job, entrants: Sequence[Compiled]) -> list[Compiled]:
        """Each binary that fails on the harsh inputs gives way to its outcome."""
        checked = list(entrants)
        doubtful = {
            index: binary
            for index, binary in enumerate(entrants)
            if isinstance(binary, Binary)
            and (job.key, code_digest(binary)) not in self._passed_harsh
        }
        for harsh_job in job.harsh_jobs():
            for index, binary in list(doubtful.items()):
                outcome = self._check(harsh_job, binary)
                if outcome.status != "ok":
                    checked[index] = self._harsh_failure(job, binary, outcome.detail)
                    del doubtful[index]
        self._passed_harsh.update((job.key, code_digest(binary)) for binary in doubtful.values())
        return checked

    def _harsh_failure(self, job: Job, binary: Binary, detail: str) -> Outcome:
        """A crash on harsh inputs alone counts as wrong, so that the config can never win."""
        on_mild = self._check(job, binary)
        if on_mild.status != "ok":
            return on_mild
        return Outcome("wrong", detail=f"on harsh inputs, {detail}")

    def _time_in_turns(
        self, job: Job, entrants: Sequence[Compiled], seconds: float, slowest: float
    ) -> Round:
        binaries = [entrant for entrant in entrants if isinstance(entrant, Binary)]
        timeout = seconds + _CALIBRATION_TIMEOUT + len(binaries) * self._timeout(slowest)
        try:
            worker = self._timing_worker(job)
            with self._gate(Activity.TIMING):
                result: Round = worker.call("compare", job.key, binaries, seconds, timeout=timeout)
        except WorkerLost as lost:
            survivors = [self._alone(job, entrant, slowest) for entrant in entrants]
            if 0 < sum(isinstance(each, Binary) for each in survivors) < len(binaries):
                return self._time_in_turns(job, survivors, seconds, slowest)
            # Either none is left, or none is to blame alone and they share the blame.
            outcomes = [each if isinstance(each, Outcome) else lost.outcome for each in survivors]
            return Round(outcomes, calibration={})
        timed = iter(result.outcomes)
        outcomes = [each if isinstance(each, Outcome) else next(timed) for each in entrants]
        return result._replace(outcomes=outcomes)

    def _alone(self, job: Job, entrant: Compiled, slowest: float) -> Compiled:
        """The binary if it runs well alone, or else its outcome."""
        if isinstance(entrant, Outcome):
            return entrant
        outcome = self._measure(job, entrant, slowest)
        return entrant if outcome.status == "ok" else outcome

    def _trial(self, job: Job, binary: Binary, best: float, *, may_skip: bool) -> Outcome:
        code = code_digest(binary)
        if may_skip and (job.key, code) in self._measured:
            return Outcome("duplicate")
        self._measured.add((job.key, code))
        return self._measure(job, binary, best)._replace(code=code)

    def _check(self, job: Job, binary: Binary) -> Outcome:
        return self._run(job, "check", binary, timeout=self._timeout(math.inf))

    def _measure(self, job: Job, binary: Binary, best: float) -> Outcome:
        return self._run(job, "measure", binary, best, timeout=self._timeout(best))

    def _run(self, job: Job, request: str, *arguments: Any, timeout: float) -> Outcome:
        """A request that runs a candidate."""
        worker = self._timing_worker(job)
        try:
            with self._gate(Activity.TIMING):
                outcome: Outcome = worker.call(request, job.key, *arguments, timeout=timeout)
        except WorkerLost as lost:
            return lost.outcome
        if outcome.status == "wrong":  # it may have written anywhere
            worker.close()
        return outcome

    def _timing_worker(self, job: Job) -> Worker:
        """With the job's inputs and reference."""
        worker = self._workers.first()
        if job.key not in worker.jobs:
            with self._gate(Activity.PREPARING):
                worker.send("set_up", job)
                await_set_up(worker)
        return worker

    def _timeout(self, best: float) -> float:
        if self._given_timeout:
            return self._given_timeout
        if best == math.inf:
            return _FIRST_TIMEOUT
        return _SHORTEST_TIMEOUT + _SLOWEST_AWAITED * best
