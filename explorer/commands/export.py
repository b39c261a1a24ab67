"""`tunewright export`."""

from contextlib import nullcontext
from pathlib import Path

from tunewright.compiler.backends.device import Device
from tunewright.compiler.backends.registry import as_target
from tunewright.compiler.errors import InputError
from tunewright.explorer.commands.output import complain, say
from tunewright.tuner.dispatch.building import apply_best, choose
from tunewright.tuner.dispatch.exporting import export
from tunewright.tuner.logs.best import Leaderboards
from tunewright.tuner.logs.record import Record
from tunewright.tuner.tasks.task import Task


def run(workloads: list[str], logs: list[Path], target_name: str, out: Path, name: str) -> None:
    target = as_target(target_name)
    records = Leaderboards.read(logs).winners()
    tasks = [_named(text, records) for text in workloads] or _logged(logs, records, target.device)
    if name and len(tasks) > 1:
        raise InputError("--name needs exactly one workload")
    with apply_best(*logs) if logs else nullcontext():
        for task in tasks:
            origin, config, explanation = choose(task, target).provenance
            if logs and origin != "tuned":
                complain("warning", f"{task} is not tuned: {explanation}")
            say(f"{task} ({origin}): {' '.join(map(str, export(task, target, config, out, name)))}")


def _named(workload: str, records: list[Record]) -> Task:
    """A user's operator that was not imported comes from the graph of its latest record."""
    try:
        return Task.parse(workload)
    except InputError:
        alike = [r for r in records if r.graph and _spelling(r.workload) == _spelling(workload)]
        if not alike:
            logged = {r.workload for r in records if not r.is_defined_here}
            others = sorted(text for text in logged if _head(text) == _head(workload))
            if not others:
                raise
            raise InputError(
                f"the logs have {_head(workload)} only as {', '.join(others)}; "
                "for other arguments, give its file with --import"
            ) from None
        return max(alike, key=lambda record: record.date).current_task()


def _head(workload: str) -> str:
    return workload.partition("(")[0].strip()


def _spelling(workload: str) -> str:
    """Without what people write in several ways: spaces, quotes and kinds of bracket."""
    return "".join(workload.split()).translate(str.maketrans('()"', "[]'"))


def _logged(logs: list[Path], records: list[Record], device: Device) -> list[Task]:
    if not logs:
        raise InputError("give a workload to export, or a whole log with --log")
    records = [record for record in records if record.target.isa == device.isa]
    if not records:
        raise InputError(
            f"the logs have no good record for {device.isa}; choose another with --target"
        )
    tasks: dict[Task, None] = {}
    for record in records:
        try:
            tasks[record.current_task()] = None
        except InputError as error:
            raise InputError(
                f"{record.workload} cannot be exported from the log: {error}"
            ) from None
    return list(tasks)
