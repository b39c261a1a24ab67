"""What runs on a Dask worker. Candidates go to a child process, so a crash harms no worker."""

import fcntl
import hashlib
import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from importlib import metadata, resources
from pathlib import Path
from typing import NamedTuple

from tunewright.compiler.backends.cpu import host
from tunewright.compiler.backends.cuda.driver import driver
from tunewright.compiler.backends.registry import as_target
from tunewright.compiler.backends.target import Target
from tunewright.tuner.measuring.local import LocalMeasurer
from tunewright.tuner.measuring.measurer import Candidate
from tunewright.tuner.measuring.messages import Job, Outcome, Round

_MOST_CLIENTS = 2  # a client that is killed never says goodbye

_lock = threading.Lock()  # a Dask worker has several threads, and a measurer serves one
_clients: dict[str, tuple[LocalMeasurer, dict[str, Job]]] = {}


class Client(NamedTuple):
    name: str
    target: Target
    timeout: float | None


@cache
def version() -> str:
    """With a digest of the code that makes and times kernels, which changes between numbers."""
    digest = hashlib.sha256()
    for package in ("compiler", "ops.routines", "tuner.measuring"):
        folder = Path(str(resources.files(f"tunewright.{package}")))
        for path in sorted(path for path in folder.rglob("*") if path.suffix in (".py", ".ll")):
            digest.update(path.read_bytes())
    return f"{metadata.version('tunewright')}+{digest.hexdigest()[:8]}"


def describe(target: str) -> tuple[Target, int]:
    """This machine's target of that name, and its memory."""
    (found := as_target(target)).check_runnable()
    return found, host.memory_bytes()


def measure(client: Client, job: Job | str, candidate: Candidate, best: float) -> Outcome | None:
    """A job that was sent before is named by its key. None asks for it again."""
    with _opened(client, job) as (measurer, known):
        if known is None:
            return None
        measurer.submit(known, candidate, best)
        ((_, outcome),) = measurer.collect()
        return outcome


def compare(
    client: Client,
    job: Job | str,
    candidates: Sequence[Candidate],
    seconds: float,
    slowest: float,
) -> Round | None:
    with _opened(client, job) as (measurer, known):
        return known and measurer.compare(known, candidates, seconds, slowest)


def release(name: str) -> None:
    with _lock:
        if name in _clients:
            _clients.pop(name)[0].close()


@contextmanager
def device_gate(target: Target, is_timing: bool) -> Iterator[None]:
    """Between the workers of a host: any number compile at once, but one that times is alone."""
    is_card = target.device.kind == "cuda"
    path = Path(
        tempfile.gettempdir(),
        f"tunewright-{os.getuid()}-{driver().bus_id if is_card else 'cpu'}.lock",
    )
    descriptor = os.open(path, os.O_CREAT | os.O_RDONLY | os.O_NOFOLLOW, 0o600)
    try:
        if is_timing or not is_card:
            fcntl.flock(descriptor, fcntl.LOCK_EX if is_timing else fcntl.LOCK_SH)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def _opened(client: Client, job: Job | str) -> Iterator[tuple[LocalMeasurer, Job | None]]:
    with _lock:
        if client.name not in _clients:
            if len(_clients) >= _MOST_CLIENTS:
                _clients.pop(next(iter(_clients)))[0].close()
            gate = partial(device_gate, client.target)
            _clients[client.name] = LocalMeasurer(client.target, client.timeout, 1, gate), {}
        measurer, jobs = _clients[client.name]
        yield measurer, jobs.get(job) if isinstance(job, str) else jobs.setdefault(job.key, job)
