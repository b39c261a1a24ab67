"""`tunewright explore`."""

import sys
from pathlib import Path

from tunewright.compiler.backends.registry import as_target
from tunewright.compiler.errors import InputError
from tunewright.tuner.logs.files import default_log
from tunewright.tuner.tasks.task import Task


def run(workload: str | None, log: Path | None, target_name: str, imports: list[Path]) -> int:
    task = Task.parse(workload) if workload else None
    target = as_target(target_name)
    target.check_runnable()
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError("explore needs a terminal; without one, use `tunewright tune`")
    from tunewright.explorer.app.application import Explorer

    app = Explorer(task, log or default_log(target.device), target, imports)
    app.run()
    return app.return_code or 0
