"""Whether a log's kernels are still right, and still as fast."""

import math
import secrets
from enum import StrEnum
from typing import NamedTuple, Self

from tunewright.compiler.backends.device import Device
from tunewright.compiler.backends.registry import target_for
from tunewright.compiler.backends.target import Target
from tunewright.compiler.errors import InputError
from tunewright.tuner.logs.record import Record
from tunewright.tuner.measuring.calibration import STREAMED_BYTES
from tunewright.tuner.measuring.jobs import job_for
from tunewright.tuner.measuring.local import LocalMeasurer
from tunewright.tuner.measuring.measurer import Candidate
from tunewright.tuner.measuring.messages import Recipe, Round
from tunewright.tuner.tasks.task import Task

DEFAULT_TOLERANCE = 0.25
ONLY_AS_LOGGED = "checked only against its logged graph"

_ATTEMPTS = (0.15, 0.5, 1.0)  # in seconds; unless one is well within the limit, the middle decides
_BUSY = 0.1
_SHARE_OF_A_SPEED_UP = 0.8  # few kernels gain as much from a faster machine as the probes do
_PROBES = ("compute", "memory")


class Verdict(StrEnum):
    OK = "ok"
    WRONG = "wrong"
    SLOWER = "slower"
    STALE = "stale"
    OTHER_DEVICE = "other device"

    @property
    def is_failure(self) -> bool:
        return self not in (Verdict.OK, Verdict.OTHER_DEVICE)


class Finding(NamedTuple):
    record: Record
    verdict: Verdict
    detail: str = ""
    seconds: float | None = None
    allowance: float = 1.0  # how much slower the machine was than when the record was made

    @property
    def slowdown(self) -> float:
        return (self.seconds or math.nan) / self.record.time / self.allowance


class Checker:
    def __init__(self, tolerance: float | None = DEFAULT_TOLERANCE) -> None:
        """With no tolerance, times are not judged."""
        if tolerance is not None and not 0 <= tolerance < math.inf:
            raise InputError(f"the tolerance must not be negative, and is {tolerance:%}")
        self._tolerance = tolerance
        self._measurers: dict[Device, LocalMeasurer] = {}

    def check(self, record: Record) -> Finding:
        if not (target := target_for(record.target)):
            return Finding(record, Verdict.OTHER_DEVICE, f"tuned on {record.target}")
        try:
            task = record.unchanged_task()
            schedule = task.schedule(record.config, target)
        except InputError as error:
            return Finding(record, Verdict.STALE, str(error))
        if record.target not in self._measurers:
            self._measurers[record.target] = LocalMeasurer(target, workers=1)
        job = job_for(task, self._measurers[record.target], secrets.randbits(32), record.cache)
        candidates = [Candidate(record.config, Recipe.of(schedule))]
        findings = []
        for seconds in _ATTEMPTS if self._tolerance is not None else [0.0]:
            result = self._measurers[record.target].compare(job, candidates, seconds, record.time)
            (outcome,) = result.outcomes
            if outcome.seconds is None:
                detail = f"{outcome.status}: {outcome.detail}".removeprefix("wrong: ")
                return Finding(record, Verdict.WRONG, detail)
            detail = _remarks(record, outcome.code, result.busy)
            allowed = allowance(record, _streamed_bytes(task, target), result)
            findings.append(found := Finding(record, Verdict.OK, detail, outcome.seconds, allowed))
            if self._tolerance is None or found.slowdown <= 1 + self._tolerance / 2:
                return found
        middle = sorted(findings, key=lambda finding: finding.slowdown)[len(findings) // 2]
        if middle.slowdown <= 1 + (self._tolerance or 0):
            return middle
        detail = f"{middle.slowdown:.2f}x the logged time, allowing for the machine"
        return middle._replace(verdict=Verdict.SLOWER, detail=detail)

    def close(self) -> None:
        for measurer in self._measurers.values():
            measurer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _remarks(record: Record, code: str, busy: float) -> str:
    remarks = [
        "" if record.is_defined_here else ONLY_AS_LOGGED,
        record.caveat(code),
        "the machine was busy" if busy > _BUSY else "",
    ]
    return "; ".join(filter(None, remarks))


def allowance(record: Record, streamed_bytes: int, now: Round) -> float:
    """Each calibration kernel counts as far as this kernel is bound by what it measures."""
    then, slowness = record.calibration or {}, 1.0
    if all(times.get(name, 0) > 0 for times in (then, now.calibration) for name in _PROBES):
        streaming = min(streamed_bytes / STREAMED_BYTES * then["memory"] / record.time, 1)
        compute, memory = (now.calibration[name] / then[name] for name in _PROBES)
        slowness = compute * (1 - streaming) + memory * streaming
    if now.busy > _BUSY:
        # Other programs take our CPUs, and also hold up the threads that wait for those.
        return max(slowness, 1 / (1 - min(now.busy, 0.7)) ** 2)
    return max(slowness, math.pow(slowness, _SHARE_OF_A_SPEED_UP))


def _streamed_bytes(task: Task, target: Target) -> int:
    """What the cores' own caches cannot keep from one call to the next."""
    return max(task.signature.nbytes - target.private_cache_bytes, 0)
