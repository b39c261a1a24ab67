"""Measuring on the workers of a Dask cluster."""

import importlib
import queue
import time
import uuid
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from tunewright.compiler.backends.target import Target
from tunewright.compiler.errors import InputError
from tunewright.tuner.errors import TuningError
from tunewright.tuner.measuring import remote
from tunewright.tuner.measuring.measurer import Candidate, Measurer
from tunewright.tuner.measuring.messages import Job, Outcome, Round

_SECONDS_TO_ANSWER = 10  # for the scheduler, or for a worker that is asked about itself
_SECONDS_WITHOUT_WORKERS = 15
_SECONDS_BETWEEN_CENSUSES = 0.5
_TASKS_PER_WORKER = 2  # the second keeps it busy while the client thinks
_SMALLEST_BATCH = 6


class _Request(NamedTuple):
    function: Callable[..., Any]
    job: Job
    arguments: tuple[Any, ...]


class ClusterMeasurer(Measurer):
    """Each request is tied to one worker, and moves to another only once that one is gone."""

    def __init__(
        self, cluster: Any, target: str | Target, device: str | None, timeout: float | None
    ) -> None:
        self._spec = target if isinstance(target, str) else target.device.spec
        self._owns_client = isinstance(cluster, str)
        self._client = _connect(cluster) if self._owns_client else cluster
        # By address: what it is, or why it is refused.
        self._known: dict[str, tuple[Target, int] | str] = {}
        self._names: dict[str, str] = {}
        self._counted = 0.0
        self._waiting: deque[_Request] = deque()
        self._running: dict[Any, tuple[_Request, str]] = {}
        self._finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._sent: set[tuple[str, str]] = set()
        self._name = uuid.uuid4().hex
        try:
            self.target, self.memory_bytes = self._choose(device)
        except BaseException:
            self.close()
            raise
        self._identity = remote.Client(self._name, self.target, timeout)

    @property
    def free_slots(self) -> int:
        """Nothing until a whole batch is wanted, since a search pays for each batch it picks."""
        places = _TASKS_PER_WORKER * max(len(self._workers), 1)
        return 0 if self.pending >= places else max(places - self.pending, _SMALLEST_BATCH)

    @property
    def pending(self) -> int:
        return len(self._waiting) + len(self._running)

    def submit(self, job: Job, candidate: Candidate, best: float) -> None:
        self._waiting.append(_Request(remote.measure, job, (candidate, best)))
        self._dispatch()

    def collect(self, idle_work: Iterable[object] = ()) -> Iterator[tuple[Candidate, Outcome]]:
        """The idle_work are left, since a worker may be timing on this very machine."""
        for request, worker, outcome in self._answers():
            yield request.arguments[0], outcome._replace(worker=worker)

    def abandon(self) -> None:
        self._waiting.clear()
        self._running.clear()  # Dask cancels a future that nobody holds

    def compare(
        self, job: Job, candidates: Sequence[Candidate], seconds: float, slowest: float
    ) -> Round:
        self._waiting.append(_Request(remote.compare, job, (list(candidates), seconds, slowest)))
        result: Round = next(self._answers())[2]
        return result

    def close(self) -> None:
        self.abandon()
        with suppress(TuningError):
            if self._names:
                self._ask(remote.release, self._name, workers=list(self._names), wait=False)
        if self._owns_client:
            with suppress(Exception):  # its scheduler may be gone
                self._client.close(timeout=2)

    @property
    def _workers(self) -> list[str]:
        described = ((address, self._known[address]) for address in self._names)
        return [
            address
            for address, found in described
            if not isinstance(found, str) and found[0].device == self.target.device
        ]

    def _choose(self, wanted: str | None) -> tuple[Target, int]:
        deadline = time.monotonic() + _SECONDS_WITHOUT_WORKERS
        while self._census() == 0 and not self._names:
            if time.monotonic() > deadline:
                raise TuningError("the cluster has no workers")
            time.sleep(_SECONDS_BETWEEN_CENSUSES)
        described = sorted(
            (found for found in self._known.values() if not isinstance(found, str)),
            key=lambda f: (str(f[0].device), -f[1]),
        )
        if not described:
            raise InputError(f"no worker can be used: {'; '.join(map(str, self._known.values()))}")
        self._warn_of(list(self._known))
        kinds = list({target.device: (target, memory) for target, memory in described}.values())
        chosen = [
            kind
            for n, kind in enumerate(kinds, 1)
            if wanted in (None, str(n))
            or (wanted and not wanted.isdecimal() and wanted in str(kind[0].device))
        ]
        if len(chosen) != 1:
            listed = "; ".join(f"{n}: {target.device}" for n, (target, _) in enumerate(kinds, 1))
            raise InputError(
                "choose one of the cluster's devices with --device, "
                f"by its number or a part of its name. {listed}"
            )
        return chosen[0]

    def _census(self) -> int:
        """Learn who is there now. Returns how many are new."""
        client = self._client
        with self._reaching_scheduler():
            present = client.sync(
                client.scheduler.identity, n_workers=-1, callback_timeout=_SECONDS_TO_ANSWER
            )["workers"]
        if new := [address for address in present if address not in self._known]:
            versions = self._ask(remote.version, workers=new)
            alike = [address for address in new if versions.get(address) == remote.version()]
            answers = self._ask(remote.describe, self._spec, workers=alike) if alike else {}
            for address in new:
                answer, name = answers.get(address, versions.get(address)), present[address]["name"]
                reason = (
                    f"has tunewright {answer}, not {remote.version()}"
                    if isinstance(answer, str)
                    else f"cannot measure: {answer}"
                )
                self._known[address] = (
                    answer if isinstance(answer, tuple) else f"the worker {name} {reason}"
                )
        self._names = {address: str(worker["name"]) for address, worker in present.items()}
        self._counted = time.monotonic()
        return len(new)

    def _warn_of(self, addresses: Sequence[str]) -> None:
        for refusal in (self._known[address] for address in addresses):
            if isinstance(refusal, str):
                warnings.warn(f"{refusal}; it is not used", stacklevel=2)

    def _ask(
        self, function: Callable[..., Any], *arguments: Any, workers: list[str], wait: bool = True
    ) -> dict[str, Any]:
        seconds = _SECONDS_TO_ANSWER if wait else 2
        with self._reaching_scheduler():
            answers: dict[str, Any] = self._client.run(
                function, *arguments, workers=workers, on_error="return", callback_timeout=seconds
            )
        return answers

    def _dispatch(self) -> None:
        loads = Counter(dict.fromkeys(self._workers, 0))
        loads.update(address for _, address in self._running.values() if address in loads)
        while (
            self._waiting
            and loads
            and loads[address := min(loads, key=loads.__getitem__)] < _TASKS_PER_WORKER
        ):
            function, job, arguments = request = self._waiting.popleft()
            message = _Sealed(
                (self._identity, job.key if (address, job.key) in self._sent else job, *arguments)
            )
            with self._reaching_scheduler():
                future = self._client.submit(
                    _call,
                    function,
                    message,
                    workers=[address],
                    key=f"tunewright-{uuid.uuid4().hex}",
                )
            future.add_done_callback(self._finished.put)
            self._sent.add((address, job.key))
            self._running[future] = request, address
            loads[address] += 1

    def _answers(self) -> Iterator[tuple[_Request, str, Any]]:
        """At least one, if any is pending, and then all that are ready."""
        staffed = time.monotonic()
        has_answered = False
        while self.pending and not (has_answered and self._finished.empty()):
            if time.monotonic() > self._counted + _SECONDS_BETWEEN_CENSUSES:
                self._recount()
            if self._workers:
                staffed = time.monotonic()
            elif time.monotonic() > staffed + _SECONDS_WITHOUT_WORKERS:
                raise TuningError(
                    f"the cluster has no worker left for {self.target.device}; "
                    "the log can be resumed"
                )
            self._dispatch()
            try:
                future = self._finished.get(timeout=_SECONDS_BETWEEN_CENSUSES)
            except queue.Empty:
                continue
            if future not in self._running:
                continue
            request, address = self._running.pop(future)
            answer = self._result(future)
            if answer is None:
                self._sent.discard((address, request.job.key))
                self._waiting.appendleft(request)
                self._counted = 0.0
            else:
                has_answered = True
                self._dispatch()
                yield request, self._names.get(address, address), answer

    def _recount(self) -> None:
        """Take back the requests of workers that have gone."""
        if count := self._census():
            self._warn_of(list(self._known)[-count:])
        for future, (request, address) in list(self._running.items()):
            if address not in self._names:
                del self._running[future]
                self._waiting.appendleft(request)

    @staticmethod
    def _result(future: Any) -> Any:
        """None if it was lost with its worker or its scheduler."""
        if future.status == "error" and isinstance(
            error := future.exception(), InputError | TuningError
        ):
            raise error
        try:
            return future.result(timeout=_SECONDS_TO_ANSWER)
        except Exception as error:
            if future.status == "error" and not type(error).__module__.startswith("distributed"):
                raise TuningError(f"a worker failed: {error!r}") from error
            return None

    @contextmanager
    def _reaching_scheduler(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Dask has many ways to say so
            raise TuningError(
                f"the Dask scheduler is lost ({type(error).__name__}); the log can be resumed"
            ) from error


class _Sealed:
    """Dask would look through plain tuples and lists for futures, slowly, and rebuild them."""

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self.arguments = arguments


def _call(function: Callable[..., Any], message: _Sealed) -> Any:
    return function(*message.arguments)


def _connect(address: str) -> Any:
    try:
        distributed = importlib.import_module("distributed")
    except ImportError:
        raise InputError("a cluster needs Dask: install tunewright's `cluster` extra") from None
    try:
        return distributed.Client(address, timeout=_SECONDS_TO_ANSWER, set_as_default=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"the cluster's address {address!r} cannot be used: {error}") from None
    except OSError:
        raise TuningError(f"no Dask scheduler answers at {address}") from None
