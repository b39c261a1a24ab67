"""Logs made up for tests."""

from datetime import UTC, datetime, timedelta

import tunewright as tw
from tunewright.compiler.backends.registry import as_target
from tunewright.tuner.logs.files import append
from tunewright.tuner.logs.record import VERSION, Record

DENSE = "nn.dense(f32[24,40], f32[32,40])"


def record(seconds, workload=DENSE, minute=0, knobs=None, machine="cpu", **fields):
    task = tw.Task.parse(workload) if isinstance(workload, str) else workload
    defaults = {
        "version": VERSION,
        "workload": str(task),
        "task": task.hash,
        "target": as_target(machine).device,
        "config": task.space(machine).checked(knobs or {}),
        "status": "ok",
        "seconds": seconds,
        "run": "a",
        "phase": "search",
        "date": datetime(2030, 1, 1, tzinfo=UTC) + timedelta(minutes=minute),
        "is_default": not knobs,
        "graph": None if task.is_rebuilt_by_text else task.document,
    }
    return Record(**defaults | fields)


def write(path, *records):
    append(path, records)
    return path
