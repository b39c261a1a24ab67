"""This machine's workers. All of them compile, and the first also checks and times."""

import math
import time
from collections import deque
from collections.abc import Iterable, Sequence
from multiprocessing.connection import wait
from typing import NamedTuple, TypeAlias

from tunewright.compiler.backends.target import Binary, Target
from tunewright.tuner.errors import TuningError
from tunewright.tuner.measuring.messages import Job, Outcome, Recipe
from tunewright.tuner.measuring.worker import Worker, WorkerLost

COMPILE_TIMEOUT = 60.0

_REQUESTS_PER_LIFE = 1500  # LLVM never gives all its memory back
_SECONDS_BETWEEN_POLLS = 1.0
_DONE = object()

Compiled: TypeAlias = Binary | Outcome  # the latter for a candidate that has already failed


class _Assignment(NamedTuple):
    position: int | None  # of the recipe; None while the worker sets the job up
    deadline: float


class WorkerPool:
    """One that has died, or has served for long, is replaced when it is next needed."""

    def __init__(self, target: Target, count: int) -> None:
        self._target = target
        self._workers = [Worker(target) for _ in range(count)]

    def __len__(self) -> int:
        return len(self._workers)

    def first(self) -> Worker:
        return self._alive(0)

    def compile(
        self, job: Job, recipes: Sequence[Recipe], idle_work: Iterable[object] = ()
    ) -> list[Compiled]:
        """Meanwhile the first worker sets the job up, and this process does the `idle_work`."""
        compiled: dict[int, Compiled] = {}
        waiting = deque(enumerate(recipes))
        busy: dict[Worker, _Assignment] = {}
        steps = iter(idle_work)
        first = self.first()
        if job.key not in first.jobs:
            first.send("set_up", job)
            busy[first] = _Assignment(position=None, deadline=math.inf)
        while waiting or busy:
            self._assign(waiting, busy)
            has_idle_work = next(steps, _DONE) is not _DONE
            for worker in _due(busy, timeout=0 if has_idle_work else _SECONDS_BETWEEN_POLLS):
                position = busy.pop(worker).position
                if position is None:
                    await_set_up(worker)
                else:
                    compiled[position] = _receive_compiled(worker)
        return [compiled[position] for position in range(len(recipes))]

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def _assign(self, waiting: deque[tuple[int, Recipe]], busy: dict[Worker, _Assignment]) -> None:
        for number in range(len(self._workers)):
            if waiting and self._workers[number] not in busy:
                position, recipe = waiting.popleft()
                worker = self._alive(number)
                worker.send("compile", recipe)
                busy[worker] = _Assignment(position, deadline=time.monotonic() + COMPILE_TIMEOUT)

    def _alive(self, number: int) -> Worker:
        worker = self._workers[number]
        if worker.is_closed or worker.requests > _REQUESTS_PER_LIFE:
            worker.close()
            self._workers[number] = Worker(self._target)
        return self._workers[number]


def await_set_up(worker: Worker) -> None:
    try:
        worker.jobs = worker.receive(timeout=None)
    except WorkerLost as lost:
        raise TuningError(
            f"the reference result could not be worked out: {lost.outcome.detail}"
        ) from None


def _due(busy: dict[Worker, _Assignment], timeout: float) -> list[Worker]:
    """Those that have answered, or have run out of time."""
    answered = wait([worker.connection for worker in busy], timeout)
    now = time.monotonic()
    return [
        worker
        for worker, assignment in busy.items()
        if worker.connection in answered or now > assignment.deadline
    ]


def _receive_compiled(worker: Worker) -> Compiled:
    """From one that has answered, or whose time is up."""
    try:
        compiled: Compiled = worker.receive(timeout=0)
    except WorkerLost as lost:
        is_late = lost.outcome.status == "timeout"
        detail = f"no answer within {COMPILE_TIMEOUT:g} s" if is_late else lost.outcome.detail
        return lost.outcome._replace(detail=f"while compiling: {detail}")
    return compiled
