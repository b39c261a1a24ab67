"""What goes to a worker and comes back. All of it can be pickled, and none of it is code."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from tunewright.compiler import canonical
from tunewright.compiler.dtypes import Array
from tunewright.compiler.schedule import Schedule, Step


class Job(NamedTuple):
    """A task, and how to measure it."""

    key: str  # unique
    document: canonical.Document
    inputs: Sequence[Array] | None = None
    seed: int = 0
    cache: str = "warm"


class Recipe(NamedTuple):
    """A schedule."""

    document: canonical.Document
    names: canonical.Names
    steps: tuple[Step, ...]

    @classmethod
    def of(cls, schedule: Schedule) -> Self:
        return cls(*canonical.encode(schedule.graph), schedule.steps)

    def schedule(self) -> Schedule:
        return Schedule(canonical.decode(self.document, self.names)).replay(self.steps)


class Outcome(NamedTuple):
    """The status is "ok", "wrong", "crashed", "timeout", "invalid", or "duplicate"."""

    status: str
    seconds: float | None = None
    spread: float | None = None  # between the quartiles, as a share of the time
    detail: str = ""
    worker: str = ""
    pace: float | None = None  # above 1 while the machine is slower than when the run began


class Round(NamedTuple):
    """Candidates that were timed in turns."""

    outcomes: list[Outcome]
    calibration: dict[str, float]
    busy: float = 0.0  # the share of the CPUs that other programs took meanwhile
