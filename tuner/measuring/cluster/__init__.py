"""Measuring on the workers of a Dask cluster."""

import math
import queue
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from tunewright.compiler.backends.target import Target
from tunewright.tuner.errors import TuningError
from tunewright.tuner.measuring.cluster import remote
from tunewright.tuner.measuring.cluster.connection import DaskConnection, Future, result_of
from tunewright.tuner.measuring.cluster.roster import (
    SECONDS_BETWEEN_UPDATES,
    SECONDS_WITHOUT_WORKERS,
    Roster,
)
from tunewright.tuner.measuring.measurer import Candidate, Measurer
from tunewright.tuner.measuring.messages import Job, Outcome, Round

_REQUESTS_PER_WORKER = 2  # the second keeps it busy while the client thinks
_SMALLEST_BATCH = 6


class _Request(NamedTuple):
    function: Callable[..., Any]  # one of `remote`
    job: Job
    subject: Any  # the candidate, or those of a round
    limits: tuple[float, ...]  # the function's last arguments


class _Assignment(NamedTuple):
    request: _Request
    address: str


class _Answer(NamedTuple):
    request: _Request
    worker: str
    result: Any


class ClusterMeasurer(Measurer):
    """Each request is tied to one worker, and moves to another only once that one is gone."""

    def __init__(
        self, cluster: Any, target: str | Target, device: str | None, timeout: float | None
    ) -> None:
        target_name = target if isinstance(target, str) else target.device.spec
        self._connection = DaskConnection(cluster)
        self._roster = Roster(self._connection, target_name)
        self._waiting: deque[_Request] = deque()
        self._running: dict[Future, _Assignment] = {}
        self._finished: queue.SimpleQueue[Future] = queue.SimpleQueue()
        self._jobs_sent: set[tuple[str, str]] = set()  # by the worker's address and the job's key
        self._name = uuid.uuid4().hex
        try:
            hardware = self._roster.choose(device)
        except BaseException:
            self.close()
            raise
        self.target = hardware.target
        self.memory_bytes = hardware.memory_bytes
        self._client = remote.Client(self._name, self.target, timeout)
        self._roster_updated = time.monotonic()

    @property
    def free_slots(self) -> int:
        """Nothing until a whole batch is wanted, since a search pays for each batch it picks."""
        slots = _REQUESTS_PER_WORKER * max(len(self._addresses), 1)
        return 0 if self.pending >= slots else max(slots - self.pending, _SMALLEST_BATCH)

    @property
    def pending(self) -> int:
        return len(self._waiting) + len(self._running)

    def submit(self, job: Job, candidate: Candidate, best: float) -> None:
        self._waiting.append(_Request(remote.measure, job, candidate, limits=(best,)))
        self._dispatch()

    def collect(self, idle_work: Iterable[object] = ()) -> Iterator[tuple[Candidate, Outcome]]:
        """The idle work is left undone, since a worker may be timing on this very machine."""
        for answer in self._answers():
            yield answer.request.subject, answer.result._replace(worker=answer.worker)

    def abandon(self) -> None:
        self._waiting.clear()
        self._running.clear()  # Dask cancels a future that nobody holds

    def compare(
        self, job: Job, candidates: Sequence[Candidate], seconds: float, slowest: float
    ) -> Round:
        request = _Request(remote.compare, job, list(candidates), limits=(seconds, slowest))
        self._waiting.append(request)
        result: Round = next(self._answers()).result
        return result

    def close(self) -> None:
        self.abandon()
        self._connection.close(list(self._roster.names), partial(remote.release, self._name))

    @property
    def _addresses(self) -> list[str]:
        """Of the workers that have the chosen device."""
        return self._roster.addresses_of(self.target.device)

    def _dispatch(self) -> None:
        """Give the waiting requests to the least busy workers, as far as those have room."""
        loads = dict.fromkeys(self._addresses, 0)
        for assignment in self._running.values():
            if assignment.address in loads:
                loads[assignment.address] += 1
        while self._waiting and loads:
            address = min(loads, key=lambda address: loads[address])
            if loads[address] >= _REQUESTS_PER_WORKER:
                break
            self._send(self._waiting.popleft(), address)
            loads[address] += 1

    def _send(self, request: _Request, address: str) -> None:
        job = request.job
        job_or_key = job.key if (address, job.key) in self._jobs_sent else job
        future = self._connection.submit(
            address, request.function, self._client, job_or_key, request.subject, *request.limits
        )
        future.add_done_callback(self._finished.put)
        self._jobs_sent.add((address, job.key))
        self._running[future] = _Assignment(request, address)

    def _answers(self) -> Iterator[_Answer]:
        """At least one, if any is pending, and then all that are ready."""
        last_staffed = time.monotonic()
        has_answered = False
        while self.pending and not (has_answered and self._finished.empty()):
            self._update_roster()
            if self._addresses:
                last_staffed = time.monotonic()
            elif time.monotonic() > last_staffed + SECONDS_WITHOUT_WORKERS:
                raise TuningError(
                    f"the cluster has no worker left for {self.target.device}; "
                    "the log can be resumed"
                )
            self._dispatch()
            if answer := self._await_answer():
                has_answered = True
                self._dispatch()
                yield answer

    def _await_answer(self) -> _Answer | None:
        """None if nothing comes soon, or if the request has to be sent again."""
        try:
            future = self._finished.get(timeout=SECONDS_BETWEEN_UPDATES)
        except queue.Empty:
            return None
        if future not in self._running:  # it was abandoned, or taken back
            return None
        request, address = self._running.pop(future)
        result = result_of(future)
        if result is None:  # the worker is gone, or has forgotten the job
            self._jobs_sent.discard((address, request.job.key))
            self._waiting.appendleft(request)
            self._roster_updated = -math.inf
            return None
        return _Answer(request, self._roster.names.get(address, address), result)

    def _update_roster(self) -> None:
        """If it is time to. The requests of workers that have gone are taken back."""
        if time.monotonic() <= self._roster_updated + SECONDS_BETWEEN_UPDATES:
            return
        self._roster.update()
        self._roster_updated = time.monotonic()
        for future, assignment in list(self._running.items()):
            if assignment.address not in self._roster.names:
                del self._running[future]
                self._waiting.appendleft(assignment.request)
