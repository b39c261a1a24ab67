"""`tunewright best` and `tunewright diff`."""

import itertools
from pathlib import Path

import msgspec

from tunewright.explorer import words
from tunewright.explorer.commands.output import say, say_json, say_table
from tunewright.tuner.logs.best import Leaderboards
from tunewright.tuner.logs.summary import changes, write_summary


def best(logs: list[Path], out: Path | None, as_json: bool) -> None:
    leaderboards = Leaderboards.read(logs)
    written = write_summary(leaderboards, logs, out) if out else 0
    for device, group in itertools.groupby(
        leaderboards, lambda leaderboard: leaderboard.sample.target
    ):
        rows = []
        for leaderboard in group:
            record, workload = leaderboard.best, leaderboard.sample.workload
            seconds, config = (record.time, record.config) if record else (None, None)
            if as_json:
                target = msgspec.to_builtins(device)
                say_json(
                    workload=workload,
                    target=target,
                    seconds=seconds,
                    speedup=leaderboard.speedup,
                    trials=leaderboard.trials,
                    config=config,
                )
            described = "no trial succeeded" if config is None else words.settings(config)
            rows.append(
                [
                    workload,
                    words.duration(seconds),
                    words.ratio(leaderboard.speedup),
                    str(leaderboard.trials),
                    described,
                ]
            )
        if not as_json:
            say_table(["workload", ">best", ">vs default", ">trials", "config"], rows, str(device))
    if not as_json and (out or not leaderboards):
        say(f"wrote {written} records to {out}" if out else "no records")


def diff(old: Path, new: Path, as_json: bool) -> None:
    rows = []
    for change in changes(Leaderboards.read([old]), Leaderboards.read([new])):
        record = change.new or change.old
        assert record
        before, after = (side.time if side else None for side in change)
        speedup = before / after if before and after else None
        if as_json:
            target = msgspec.to_builtins(record.target)
            say_json(
                workload=record.workload,
                target=target,
                old=before,
                new=after,
                speedup=speedup,
                knobs=change.knobs,
            )
        remark = words.changes(change.knobs) or (
            "same config" if speedup else "added" if after else "removed"
        )
        rows.append(
            (
                str(record.target),
                [
                    record.workload,
                    words.duration(before),
                    words.duration(after),
                    words.ratio(speedup),
                    remark,
                ],
            )
        )
    for device, group in itertools.groupby(sorted(rows) if not as_json else (), lambda row: row[0]):
        say_table(
            ["workload", ">old", ">new", ">speed-up", "knobs"], (row for _, row in group), device
        )
