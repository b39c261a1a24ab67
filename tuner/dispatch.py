"""Building: which config a task gets. It runs no trial, and the same logs give the same choice."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path

import msgspec

from tunewright.compiler.caching import cached_property
from tunewright.compiler.errors import ArgumentTypeError
from tunewright.compiler.kernel import Kernel
from tunewright.compiler.knobs import Config
from tunewright.compiler.saved import Provenance
from tunewright.compiler.schedule import Schedule
from tunewright.compiler.signature import Signature
from tunewright.compiler.target import Target
from tunewright.compiler.targets import as_target
from tunewright.tuner.logs.best import Standings
from tunewright.tuner.logs.files import PathLike
from tunewright.tuner.logs.record import Record
from tunewright.tuner.nearest import nearest_config
from tunewright.tuner.task import Task, as_task


@dataclass(frozen=True)
class Shelf:
    """The logs of one `apply_best`."""

    name: str
    standings: Standings
    is_strict: bool = False

    @cached_property
    def digest(self) -> bytes:
        """Equal for logs that give every task the same config."""
        content = msgspec.json.encode([self.is_strict, self.standings.winners()])
        return hashlib.sha256(content).digest()


applied: ContextVar[tuple[Shelf, ...]] = ContextVar("applied", default=())  # the innermost first


@contextmanager
def apply_best(*logs: PathLike | list[PathLike], strict: bool = False) -> Iterator[None]:
    """Builds inside the block, in this thread or async task, take their configs from these logs.

    Outer blocks and then the shipped logs come next. With `strict`, only these logs' exact
    records count, and any other task gets its default.
    """
    paths = [path for log in logs for path in (log if isinstance(log, list) else [log])]
    if not paths:
        raise ArgumentTypeError("apply_best needs at least one log")
    shelf = Shelf(", ".join(map(str, paths)), Standings.read(paths), strict)
    token = applied.set((shelf, *applied.get()))
    try:
        yield
    finally:
        applied.reset(token)


def build(
    task: Task | str | Schedule, target: str | Target = "cpu", config: Config | None = None
) -> Kernel:
    """Compile a task, with the config given or the best one known; or a schedule made by hand."""
    device = as_target(target)
    device.check_runnable()
    if isinstance(task, Schedule):
        if config is not None:
            raise ArgumentTypeError("a schedule has no knobs, so it takes no config")
        return Kernel(device, Signature.of(task.graph), device.compile(task))
    task = as_task(task)
    provenance = choose(task, device, config)
    return Kernel(
        device,
        task.signature,
        device.compile(task.plan(device).schedule(provenance.config)),
        provenance,
    )


def choose(task: Task, target: Target, config: Config | None = None) -> Provenance:
    space = task.space(target)
    if config is not None:
        return Provenance("given", space.checked(config), "the config was given")
    shelves = _shelves()
    for shelf in shelves:
        if record := shelf.standings.best(task.hash, target.device):
            if record.config in space:
                return Provenance(
                    "tuned",
                    space.nearest(record.config),
                    f"the best record of {shelf.name}: {_cited(record)}",
                )
            changed = f"{shelf.name} has a record of this task, but its knobs have changed since"
        elif record := next(
            (r for r in shelf.standings.winners() if _is_outdated(r, task, target)), None
        ):
            changed = (
                f"{shelf.name} has a record of this workload, but its definition has changed since"
            )
        else:
            continue
        if shelf.is_strict:
            return Provenance(
                "default", space.default, f"{changed}, and strict=True adapts nothing"
            )
        return Provenance(
            "nearest", space.nearest(record.config), f"{changed}; adapted from {_cited(record)}"
        )
    missing = f"no log has a record of this task on {target.device}"
    if shelves[-1].is_strict:
        return Provenance("default", space.default, f"{missing}, and strict=True adapts nothing")
    config, used, weighed = nearest_config(task, target, known_winners())
    if used:
        return Provenance(
            "nearest", config, f"{missing}; adapted from {' and '.join(map(_cited, used))}"
        )
    reason = f"the model expects none of {weighed} adapted records to beat the default"
    return Provenance(
        "default", config, f"{missing}, and {reason if weighed else 'none is like it'}"
    )


def applied_digests() -> tuple[bytes, ...]:
    """What tells the logs in force from others that could make another build."""
    return tuple(shelf.digest for shelf in applied.get())


def known_winners() -> list[Record]:
    return [record for shelf in _shelves() for record in shelf.standings.winners()]


def shipped_logs() -> list[Path]:
    return sorted(Path(str(files("tunewright.tuning_logs"))).glob("*.best.jsonl"))


@cache
def _shipped() -> Shelf:
    return Shelf("the shipped logs", Standings.read(shipped_logs()))


def _shelves() -> list[Shelf]:
    shelves = []
    for shelf in applied.get():
        shelves.append(shelf)
        if shelf.is_strict:
            return shelves
    return [*shelves, _shipped()]


def _is_outdated(record: Record, task: Task, target: Target) -> bool:
    # Lambdas all have one name, so their text says nothing of what they are.
    return (
        record.workload == str(task)
        and record.target == target.device
        and "<lambda>" not in record.workload
    )


def _cited(record: Record) -> str:
    return (
        f"{record.workload} on {record.target}, "
        f"{record.time * 1e6:.4g} µs on {record.date:%Y-%m-%d}"
    )
