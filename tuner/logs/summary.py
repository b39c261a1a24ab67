"""Small logs that hold only the winners, and the differences between two logs."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tunewright.compiler.errors import InputError
from tunewright.tuner.logs.best import Leaderboards
from tunewright.tuner.logs.files import read_log, write_log
from tunewright.tuner.logs.record import Record


class Change(NamedTuple):
    old: Record | None
    new: Record | None

    @property
    def knobs(self) -> dict[str, tuple[Any, Any]]:
        """Those that differ. None stands for one that a config does not have."""
        if not (self.old and self.new):
            return {}
        before, after = self.old.config, self.new.config
        return {
            name: (before.get(name), after.get(name))
            for name in before | after
            if before.get(name) != after.get(name)
        }


def summary(leaderboards: Leaderboards) -> list[Record]:
    """Each best record, and the default that was timed beside it."""
    return [
        record
        for leaderboard in leaderboards
        if leaderboard.best
        for record in (leaderboard.best, *[leaderboard.default] * (not leaderboard.best.is_default))
        if record
    ]


def write_summary(leaderboards: Leaderboards, sources: Sequence[Path], out: Path) -> int:
    """Refuses to replace a file that holds trials which would be lost."""
    records = summary(leaderboards)
    if out.exists():
        earlier = Leaderboards.read([out])
        for lost in (old for old, new in changes(earlier, leaderboards) if old and not new):
            raise InputError(
                f"writing {out} would drop trials of {lost.workload}, which the inputs lack; "
                "choose another file"
            )
        is_source = any(out.samefile(source) for source in sources)
        kept = records if is_source else summary(earlier)
        if any(record not in kept for record in read_log(out)):
            raise InputError(f"writing {out} would drop trials that it holds; choose another file")
    write_log(out, records)
    return len(records)


def changes(old: Leaderboards, new: Leaderboards) -> Iterator[Change]:
    """Records are matched by key, or by workload where a user's definition has changed."""
    unmatched = {(record.key, record.target): record for record in old.winners()}
    winners = new.winners()
    exact = [unmatched.pop((record.key, record.target), None) for record in winners]
    for before, record in zip(exact, winners):
        alike = (
            key
            for key, other in unmatched.items()
            if (other.workload, other.target) == (record.workload, record.target)
        )
        yield Change(before or ((key := next(alike, None)) and unmatched.pop(key)) or None, record)
    yield from (Change(record, None) for record in unmatched.values())
