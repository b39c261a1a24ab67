"""`tunewright export`."""

from contextlib import nullcontext
from pathlib import Path

from tunewright.compiler.device import Device
from tunewright.compiler.errors import InputError
from tunewright.compiler.targets import as_target
from tunewright.explorer.commands.output import complain, say
from tunewright.tuner.dispatch import apply_best, choose
from tunewright.tuner.exporting import export
from tunewright.tuner.logs.best import Standings
from tunewright.tuner.task import Task


def run(workloads: list[str], logs: list[Path], target_name: str, out: Path, name: str) -> None:
    target = as_target(target_name)
    tasks = [Task.parse(workload) for workload in workloads] or _logged(logs, target.device)
    if name and len(tasks) > 1:
        raise InputError("--name needs exactly one workload")
    with apply_best(*logs) if logs else nullcontext():
        for task in tasks:
            origin, config, explanation = choose(task, target)
            if logs and origin != "tuned":
                complain("warning", f"{task} is not tuned: {explanation}")
            say(f"{task} ({origin}): {' '.join(map(str, export(task, target, config, out, name)))}")


def _logged(logs: list[Path], device: Device) -> list[Task]:
    if not logs:
        raise InputError("give a workload to export, or a whole log with --log")
    records = [
        record for record in Standings.read(logs).winners() if record.target.isa == device.isa
    ]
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
