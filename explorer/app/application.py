"""The explorer: a picker of workloads, and a workbench for the one that is open."""

from collections.abc import Callable, Sequence
from pathlib import Path

from textual import events
from textual.app import App

from tunewright.compiler.backends.target import Target
from tunewright.explorer.app.picker import Picker
from tunewright.explorer.app.workbench import Workbench
from tunewright.explorer.imports import import_files
from tunewright.tuner.logs.history import TaskHistory
from tunewright.tuner.logs.record import Record
from tunewright.tuner.logs.tuning_log import TuningLog
from tunewright.tuner.tasks.task import Task


class Explorer(App[None]):
    CSS_PATH = "explorer.tcss"
    ENABLE_COMMAND_PALETTE = False

    def __init__(
        self, task: Task | None, log: Path, target: Target, imports: Sequence[Path] = ()
    ) -> None:
        """Whatever is wrong with the task or the log is raised here, before the screen is taken."""
        super().__init__()
        self.animation_level = "none"
        self._log_path = log
        self._target = target
        self._imports = imports
        self._tuning_log = TuningLog(log, [task] if task else [], target)
        self.workbench = Workbench(TaskHistory(self._tuning_log, task, target)) if task else None

    def on_mount(self) -> None:
        self.push_screen(self.workbench or self._picker())

    async def on_event(self, event: events.Event) -> None:
        causes_drawing = isinstance(event, events.InputEvent | events.Resize)
        if self.workbench and causes_drawing and not isinstance(event, events.MouseMove):
            self.workbench.evaluator.touch()
        await super().on_event(event)

    def on_unmount(self) -> None:
        if self.workbench:
            self.workbench.evaluator.close()

    def action_pick(self) -> None:
        self.push_screen(self._picker())

    def _picker(self) -> Picker:
        records = (leaderboard.first for leaderboard in self._tuning_log.leaderboards)
        logged = {_identity(record): record for record in records}
        return Picker(list(logged.values()), self._open, self._leave_picker)

    def _leave_picker(self) -> None:
        if self.workbench:
            self.pop_screen()
        else:
            self.exit()

    def _open(self, define: Callable[[], Task]) -> None:
        import_files(self._imports)  # they may have been edited since
        task = define()
        tuning_log = TuningLog(self._log_path, [task], self._target)
        opened = Workbench(TaskHistory(tuning_log, task, self._target))
        if self.workbench:
            self.workbench.evaluator.close()
            self.pop_screen()
        self._tuning_log = tuning_log
        self.workbench = opened
        self.switch_screen(opened)


def _identity(record: Record) -> str:
    """An operator that is defined here is offered once, however often it was edited."""
    return record.workload if record.is_defined_here else record.key
