"""One task's trials on one device: those of earlier runs, and the new ones as they are logged."""

import math
import uuid
from collections import deque
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from tunewright.compiler.knobs import Config
from tunewright.compiler.target import Target
from tunewright.tuner.logs import files
from tunewright.tuner.logs.best import Standings
from tunewright.tuner.logs.record import VERSION, Record, config_key
from tunewright.tuner.measuring.messages import Outcome, Round
from tunewright.tuner.task import Task

_MOST_TRIALS_OF_OTHERS = 20_000


class Archive:
    """What a log held when a run began, for the tasks of that run."""

    def __init__(self, path: files.PathLike, tasks: Iterable[Task], target: Target) -> None:
        self.path = Path(path)
        self.run = uuid.uuid4().hex[:12]
        self.standings = Standings()
        self.trials: dict[str, list[Record]] = {task.hash: [] for task in tasks}
        self.others: deque[Record] = deque(maxlen=_MOST_TRIALS_OF_OTHERS)
        device = target.device
        for record in files.read_log(path) if self.path.exists() else ():
            self.standings.add(record)
            if record.target == device:
                self.trials.get(record.task, self.others).append(record)

    def add(self, records: Sequence[Record]) -> None:
        files.append(self.path, records)
        for record in records:
            self.standings.add(record)
            self.trials.setdefault(record.task, []).append(record)


class Journal:
    def __init__(self, archive: Archive, task: Task, target: Target, cache: str = "warm") -> None:
        self.archive = archive
        self.task = task
        self.target = target
        self.cache = cache
        self.space = task.space(target)
        self.default = self.space.default
        self.records = [
            r
            for r in archive.trials.get(task.hash, ())
            if r.cache == cache and r.config in self.space
        ]

    @property
    def winner(self) -> Record | None:
        """The record that a build would use."""
        best = self.archive.standings.best(self.task.hash, self.target.device)
        return best if best and best.config in self.space else None

    def fastest(self) -> list[Record]:
        """One for each sound config: its latest."""
        latest = {config_key(record.config): record for record in self.records}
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
        if earlier := self.archive.standings.best(self.task.hash, self.target.device):
            date = max(date, earlier.date + timedelta(microseconds=1))
        records = [
            self._record(config, outcome, "final", date)
            for config, outcome in zip(configs, result.outcomes)
        ]
        for record in records:
            record.calibration = {name: _rounded(time) for name, time in result.calibration.items()}
        return self._log(records)

    def _log(self, records: list[Record]) -> list[Record]:
        self.archive.add(records)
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
            spread=outcome.spread and round(outcome.spread, 4),
            pace=outcome.pace and round(outcome.pace, 3),
            run=self.archive.run,
            phase=phase,
            date=date,
            cache="cold" if self.cache == "cold" else "warm",
            is_default=config == self.default,
            detail=outcome.detail,
            graph=None if task.is_rebuilt_by_text else task.document,
        )


def _rounded(seconds: float) -> float:
    return float(f"{seconds:.5g}")
