"""One task's trials on one device: those of earlier runs, and the new ones as they are logged."""

import math
import uuid
from collections import deque
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

import msgspec

from tunewright.compiler.backends.target import Target
from tunewright.ops.templates.knobs import Config, agrees
from tunewright.tuner.logs import files
from tunewright.tuner.logs.best import Leaderboards
from tunewright.tuner.logs.record import VERSION, Record, config_key
from tunewright.tuner.measuring.messages import Outcome, Round
from tunewright.tuner.tasks.task import Task

_MOST_TRIALS_OF_OTHERS = 20_000


class TuningLog:
    """What a log held when a run began, for the tasks of that run."""

    def __init__(self, path: files.PathLike, tasks: Iterable[Task], target: Target) -> None:
        self.path = Path(path)
        self.run = uuid.uuid4().hex[:12]
        self.leaderboards = Leaderboards()
        self.trials: dict[Task, list[Record]] = {task: [] for task in tasks}
        self.others: deque[Record] = deque(maxlen=_MOST_TRIALS_OF_OTHERS)
        self._owners: dict[tuple[str, str], Task | None] = {}
        device = target.device
        for record in files.read_log(path) if self.path.exists() else ():
            self.leaderboards.add(record)
            if record.target == device:
                self._file(record)

    def add(self, records: Sequence[Record]) -> None:
        files.append(self.path, records)
        for record in records:
            self.leaderboards.add(record)
            self._file(record)

    def _file(self, record: Record) -> None:
        kind = record.workload, record.task
        if kind not in self._owners:
            self._owners[kind] = next((task for task in self.trials if record.is_of(task)), None)
        owner = self._owners[kind]
        (self.others if owner is None else self.trials[owner]).append(record)


class TaskHistory:
    def __init__(
        self, tuning_log: TuningLog, task: Task, target: Target, cache: str = "warm"
    ) -> None:
        self.tuning_log = tuning_log
        self.task = task
        self.target = target
        self.cache = cache
        self.space = task.space(target)
        self.default = self.space.default
        earlier = (self._completed(r) for r in tuning_log.trials[task] if r.cache == cache)
        self.records = [record for record in earlier if record]

    @property
    def winner(self) -> Record | None:
        """The record that a build would use."""
        best = self.tuning_log.leaderboards.best(self.task, self.target.device)
        return best and self._completed(best)

    def winner_within(self, fixed: Config) -> Record | None:
        """The best record that keeps to these locked knobs. A later final round comes first."""
        winner = self.winner
        if winner is None or agrees(winner.config, fixed):
            return winner
        allowed = self.fastest(fixed)
        latest = max((r.date for r in allowed if r.phase == "final"), default=None)
        return next((r for r in allowed if latest in (None, r.date)), None)

    def fastest(self, fixed: Config | None = None) -> list[Record]:
        """One for each sound config that keeps to the locked knobs: its latest."""
        allowed = (record for record in self.records if agrees(record.config, fixed or {}))
        latest = {config_key(record.config): record for record in allowed}
        wrong = {config_key(record.config) for record in self.records if record.status == "wrong"}
        sound = (
            record for key, record in latest.items() if key not in wrong and record.time < math.inf
        )
        return sorted(sound, key=lambda record: record.time)

    def log_trial(
        self, config: Config, outcome: Outcome, phase: Literal["search", "manual"]
    ) -> Record:
        return self._log([self._record(config, outcome, phase, datetime.now(UTC))])[0]

    def log_round(self, configs: Sequence[Config], result: Round) -> list[Record]:
        # The latest round decides, even if another machine's clock ran ahead of this one.
        date = datetime.now(UTC)
        if earlier := self.tuning_log.leaderboards.best(self.task, self.target.device):
            date = max(date, earlier.date + timedelta(microseconds=1))
        records = [
            self._record(config, outcome, "final", date)
            for config, outcome in zip(configs, result.outcomes)
        ]
        for record in records:
            record.calibration = {name: _rounded(time) for name, time in result.calibration.items()}
        return self._log(records)

    def _completed(self, record: Record) -> Record | None:
        config = self.space.completed(record.config)
        return None if config is None else msgspec.structs.replace(record, config=config)

    def _log(self, records: list[Record]) -> list[Record]:
        self.tuning_log.add(records)
        self.records += records
        return records

    def _record(
        self,
        config: Config,
        outcome: Outcome,
        phase: Literal["search", "manual", "final"],
        date: datetime,
    ) -> Record:
        task = self.task
        return Record(
            version=VERSION,
            workload=str(task),
            task=task.hash,
            target=self.target.device,
            config=dict(config),
            status=outcome.status,
            seconds=outcome.seconds and _rounded(outcome.seconds),
            code=outcome.code,
            spread=outcome.spread and round(outcome.spread, 4),
            pace=outcome.pace and round(outcome.pace, 3),
            run=self.tuning_log.run,
            phase=phase,
            date=date,
            cache="cold" if self.cache == "cold" else "warm",
            is_default=config == self.default,
            detail=outcome.detail,
            graph=None if task.is_rebuilt_by_text else task.document,
        )


def _rounded(seconds: float) -> float:
    return float(f"{seconds:.5g}")
