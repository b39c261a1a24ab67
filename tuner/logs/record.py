"""One line of a log."""

import math
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec

from tunewright.compiler.device import Device
from tunewright.compiler.errors import InputError
from tunewright.compiler.knobs import Config
from tunewright.ops.registry import LIBRARY, OPERATORS
from tunewright.tuner.task import Task

VERSION = 1

_sorting_encoder = msgspec.json.Encoder(order="sorted")


class Record(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    version: int
    workload: str
    task: str
    target: Device
    config: dict[str, Any]
    status: str
    seconds: float | None
    spread: float | None = None
    pace: float | None = None
    run: str
    phase: Literal["search", "manual", "final"]
    date: datetime
    cache: Literal["warm", "cold"] = "warm"
    is_default: bool = False
    detail: str = ""
    calibration: dict[str, float] | None = None
    graph: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.date.tzinfo is None:
            self.date = self.date.replace(tzinfo=UTC)

    @property
    def time(self) -> float:
        """Infinite unless the trial is one that can win."""
        return (
            self.seconds if self.status == "ok" and self.seconds and self.seconds > 0 else math.inf
        )

    @property
    def steady_time(self) -> float:
        """With the machine's passing speed taken out. It ranks the trials of a search."""
        return self.time / self.pace if self.pace and self.pace > 0 else self.time

    def current_task(self) -> Task:
        """The task as it is defined today. An InputError says that it is no longer the record's."""
        is_users = self.workload.partition("(")[0] in OPERATORS.keys() - LIBRARY.keys()
        task = (
            Task.restore(self.workload, self.graph)
            if self.graph and not is_users
            else Task.parse(self.workload)
        )
        if task.hash != self.task:
            raise InputError("its definition has changed")
        return task


def config_key(config: Config) -> str:
    return _sorting_encoder.encode(config).decode()
