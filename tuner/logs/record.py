"""One line of a log."""

import json
import math
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec

from tunewright.compiler.knobs import Config
from tunewright.compiler.target import Device
from tunewright.tuner.task import Task

VERSION = 1


class Record(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    version: int
    workload: str
    task: str
    target: Device
    config: dict[str, Any]
    status: str
    seconds: float | None
    spread: float | None = None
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

    def rebuild_task(self) -> Task:
        """Its hash differs from the record's if an operator's definition has changed since."""
        return Task.restore(self.workload, self.graph) if self.graph else Task.parse(self.workload)


def config_key(config: Config) -> str:
    return json.dumps(config, sort_keys=True)
