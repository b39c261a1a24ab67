"""Kernels as files for programs that have no Python."""

import re
from pathlib import Path

from tunewright.compiler.atomic import replace_atomically
from tunewright.compiler.cpu import export as cpu
from tunewright.compiler.cpu.target import CpuTarget
from tunewright.compiler.cuda import export as cuda
from tunewright.compiler.errors import InputError
from tunewright.compiler.knobs import Config
from tunewright.compiler.target import Target
from tunewright.tuner.task import Task

_PREFIX = "tw_"  # keeps a symbol apart from C's keywords and from the runtime's own names


def export(task: Task, target: Target, config: Config, folder: Path, name: str = "") -> list[Path]:
    if not name:
        operator = re.sub(
            r"[^A-Za-z0-9]+", "_", str(task).partition("(")[0].rpartition(".")[2]
        ).strip("_")
        name = f"{operator[:40]}_{task.hash[:8]}"
    if not re.fullmatch(r"[A-Za-z0-9_]{1,200}", name):
        raise InputError(f"the name {name!r} must be letters, digits and underscores")
    schedule, name = task.schedule(config, target), _PREFIX + name
    if isinstance(target, CpuTarget):
        files = cpu.export(schedule, task.signature, target, name, str(task))
    elif target.device.kind == "cuda":
        files = cuda.export(
            target.compile(schedule), task.signature, target.device, name, str(task)
        )
    else:
        raise InputError("the simulator's code cannot be exported; use a target such as cuda:sm_80")
    for file, data in files.items():
        replace_atomically(folder / file, data)
    return [folder / file for file in files]
