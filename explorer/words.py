"""Numbers and users' text, as a terminal shows them."""

import json
from collections.abc import Mapping
from typing import Any

from tunewright.explorer.literal import literal
from tunewright.tuner.tasks.task import Task

_OPERATIONS_PER_BYTE = 2  # above which a task is told in GFLOP/s


def duration(seconds: float | None) -> str:
    if seconds is None or not 0 < seconds < float("inf"):
        return "-"
    scale, unit = next(
        (pair for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if seconds >= pair[0] * 0.9995),
        (1e-9, "ns"),
    )
    return f"{figure(seconds / scale)} {unit}"


def figure(value: float) -> str:
    return (
        f"{value:.0f}" if value >= 99.95 else f"{value:.1f}" if value >= 9.995 else f"{value:.2f}"
    )


def size(count: float) -> str:
    scale, unit = next(
        ((2**n, f"{p}iB") for n, p in ((30, "G"), (20, "M"), (10, "K")) if count >= 2**n), (1, "B")
    )
    return (
        f"{count / scale:.4g} {unit}" if count % scale == 0 else f"{figure(count / scale)} {unit}"
    )


def ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}x"


def rate(task: Task, seconds: float) -> str:
    operations, moved = task.graph.operations, task.signature.nbytes
    if operations > _OPERATIONS_PER_BYTE * moved:
        return f"{figure(operations / seconds / 1e9)} GFLOP/s"
    return f"{figure(moved / seconds / 1e9)} GB/s"


def setting(value: Any) -> str:
    if isinstance(value, list):
        return literal(" > ".join(map(str, value)))
    return literal(value if isinstance(value, str) else json.dumps(value))


def settings(config: Mapping[str, Any]) -> str:
    return (
        ", ".join(f"{literal(name)}={setting(value)}" for name, value in config.items())
        or "no knobs"
    )


def changes(knobs: Mapping[str, tuple[Any, Any]]) -> str:
    """From each knob's value before and after."""
    return ", ".join(
        f"{name}: {setting(before)} → {setting(after)}" for name, (before, after) in knobs.items()
    )
