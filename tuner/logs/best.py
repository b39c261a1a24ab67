"""The best record of each task on each device."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Self, TypeAlias

from tunewright.compiler.backends.device import Device
from tunewright.tuner.logs.files import PathLike, read_log
from tunewright.tuner.logs.record import Record, config_key
from tunewright.tuner.tasks.task import Task

_TRIALS_KEPT = 16
_Rank: TypeAlias = tuple[float, bool, str]


class Leaderboard:
    """What matters of one task's records on one device. Their order in the files does not."""

    def __init__(self, first: Record) -> None:
        self.sample = first
        self.hashes: set[str] = set()  # of the graphs that its records were made with
        self.trials = 0
        self._final: list[Record] = []
        self._fastest: dict[str, list[tuple[_Rank, Record]]] = {"warm": [], "cold": []}
        self._defaults: dict[str, Record] = {}
        self._wrong: dict[str, Record] = {}

    def add(self, record: Record) -> None:
        self.trials += record.phase != "final"
        self.hashes.add(record.task)
        if record.status == "wrong":
            self._wrong[config_key(record.config)] = record
        if (time := record.time) == math.inf:
            return
        if record.phase == "final":
            if not self._final or _round(record) > _round(self._final[0]):
                self._final = [record]
            elif _round(record) == _round(self._final[0]):
                self._final.append(record)
            return
        if record.is_default:
            self._defaults[record.cache] = min(
                self._defaults.get(record.cache, record), record, key=_rank
            )
        fastest = self._fastest[record.cache]
        if len(fastest) < _TRIALS_KEPT or time <= fastest[-1][0][0]:
            bisect.insort(fastest, (_rank(record), record), key=itemgetter(0))
            del fastest[_TRIALS_KEPT:]

    @property
    def best(self) -> Record | None:
        """The winner of the latest final round, or else the fastest trial. None was ever wrong."""
        return next((r for r in self._contenders if config_key(r.config) not in self._wrong), None)

    @property
    def deciding(self) -> Iterator[Record]:
        """The records that decide which is the best."""
        return itertools.chain(self._contenders, self._wrong.values())

    @property
    def _contenders(self) -> Iterator[Record]:
        trials = (record for ranked in self._fastest.values() for _, record in ranked)
        return itertools.chain(sorted(self._final, key=_rank), trials)

    @property
    def default(self) -> Record | None:
        """The default config, as it was timed beside the best."""
        if (best := self.best) is None:
            return None
        if best.phase == "final":
            return next((record for record in self._final if record.is_default), None)
        return self._defaults.get(best.cache)

    @property
    def speedup(self) -> float | None:
        return self.default.time / self.best.time if self.best and self.default else None


class Leaderboards:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._table: dict[tuple[str, object], Leaderboard] = {}
        for record in records:
            self.add(record)

    @classmethod
    def read(cls, paths: Iterable[PathLike]) -> Self:
        return cls(record for path in paths for record in read_log(path))

    def add(self, record: Record) -> None:
        place = record.key, record.target.identity
        leaderboard = self._table.get(place)
        if leaderboard is None:
            leaderboard = self._table[place] = Leaderboard(record)
        leaderboard.add(record)

    def best(self, task: Task, device: Device) -> Record | None:
        """Among the records of the task's own key, and of other texts for the same graph."""
        own = [
            leaderboard
            for leaderboard in self._table.values()
            if leaderboard.sample.target == device
            and (task.hash in leaderboard.hashes or leaderboard.sample.is_of(task))
        ]
        if not own:
            return None
        together = Leaderboard(own[0].sample)
        for leaderboard in own:
            for record in leaderboard.deciding:
                together.add(record)
        return together.best

    def winners(self) -> list[Record]:
        return [best for leaderboard in self if (best := leaderboard.best)]

    def __iter__(self) -> Iterator[Leaderboard]:
        """By device, and then by workload."""
        return iter(
            sorted(
                self._table.values(),
                key=lambda s: (str(s.sample.target), s.sample.workload, s.sample.key),
            )
        )

    def __len__(self) -> int:
        return len(self._table)


def _round(record: Record) -> tuple[object, str]:
    return record.date, record.run


def _rank(record: Record) -> _Rank:
    return record.time, not record.is_default, config_key(record.config)
