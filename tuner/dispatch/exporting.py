"""Kernels as files for programs that have no Python."""

import re
from pathlib import Path

from tunewright.compiler.backends.target import Target
from tunewright.compiler.errors import InputError
from tunewright.compiler.runtime.atomic import replace_atomically
from tunewright.ops.templates.knobs import Config
from tunewright.tuner.tasks.task import Task

_PREFIX = "tw_"  # keeps a symbol apart from C's keywords and from the runtime's own names
_LONGEST_OPERATOR_NAME = 40
_HASH_DIGITS = 8


def export(task: Task, target: Target, config: Config, folder: Path, name: str = "") -> list[Path]:
    """Returns the files that it wrote."""
    name = name or _default_name(task)
    if not re.fullmatch(r"[A-Za-z0-9_]{1,200}", name):
        raise InputError(f"the name {name!r} must be letters, digits and underscores")
    files = target.export(task.schedule(config, target), _PREFIX + name, str(task))
    for file, data in files.items():
        replace_atomically(folder / file, data)
    return [folder / file for file in files]


def _default_name(task: Task) -> str:
    """The operator's without its module, and enough of the hash to tell shapes apart."""
    dotted_name, _, _ = str(task).partition("(")
    _, _, operator = dotted_name.rpartition(".")
    identifier = re.sub(r"[^A-Za-z0-9]+", "_", operator).strip("_")
    return f"{identifier[:_LONGEST_OPERATOR_NAME]}_{task.hash[:_HASH_DIGITS]}"
