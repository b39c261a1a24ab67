"""`tunewright best` and `tunewright diff`."""

from collections import defaultdict
from itertools import groupby
from pathlib import Path

from tunewright.explorer import words
from tunewright.explorer.commands.output import say, say_json, say_table
from tunewright.tuner.logs.best import Leaderboard, Leaderboards
from tunewright.tuner.logs.summary import Change, changes, write_summary


def best(logs: list[Path], out: Path | None, *, as_json: bool) -> None:
    leaderboards = Leaderboards.read(logs)
    written = write_summary(leaderboards, logs, out) if out else 0
    if as_json:
        for leaderboard in leaderboards:
            _say_best_as_json(leaderboard)
        return
    for device, group in groupby(leaderboards, lambda leaderboard: leaderboard.first.target):
        say_table(
            ["workload", "best", "vs default", "trials", "config"],
            map(_best_row, group),
            figures={"best", "vs default", "trials"},
            caption=str(device),
        )
    if out:
        say(f"wrote {written} records to {out}")
    elif not leaderboards:
        say("no records")


def diff(old: Path, new: Path, *, as_json: bool) -> None:
    found = changes(Leaderboards.read([old]), Leaderboards.read([new]))
    if as_json:
        for change in found:
            _say_change_as_json(change)
        return
    rows_by_device = defaultdict(list)
    for change in found:
        rows_by_device[str(change.latest.target)].append(_change_row(change))
    for device, rows in sorted(rows_by_device.items()):
        say_table(
            ["workload", "old", "new", "speed-up", "knobs"],
            sorted(rows),
            figures={"old", "new", "speed-up"},
            caption=device,
        )


def _say_best_as_json(leaderboard: Leaderboard) -> None:
    record = leaderboard.best
    say_json(
        workload=leaderboard.first.workload,
        target=leaderboard.first.target,
        seconds=record.time if record else None,
        speedup=leaderboard.speedup,
        trials=leaderboard.trials,
        config=record.config if record else None,
    )


def _best_row(leaderboard: Leaderboard) -> list[str]:
    record = leaderboard.best
    return [
        leaderboard.first.workload,
        words.duration(record.time if record else None),
        words.ratio(leaderboard.speedup),
        str(leaderboard.trials),
        words.settings(record.config) if record else "no trial succeeded",
    ]


def _say_change_as_json(change: Change) -> None:
    say_json(
        workload=change.latest.workload,
        target=change.latest.target,
        old=change.old.time if change.old else None,
        new=change.new.time if change.new else None,
        speedup=change.speedup,
        knobs=change.knobs,
    )


def _change_row(change: Change) -> list[str]:
    if change.old is None:
        remark = "added"
    elif change.new is None:
        remark = "removed"
    else:
        remark = words.changes(change.knobs) or "same config"
    return [
        change.latest.workload,
        words.duration(change.old.time if change.old else None),
        words.duration(change.new.time if change.new else None),
        words.ratio(change.speedup),
        remark,
    ]
