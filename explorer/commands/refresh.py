"""`tunewright refresh`."""

from collections import Counter
from pathlib import Path

import msgspec

from tunewright.explorer import words
from tunewright.explorer.commands.output import complain, say, say_json, say_table
from tunewright.tuner.logs.summary import Change
from tunewright.tuner.search.refreshing import Refresh, Status, refresh


def run(logs: list[Path], as_json: bool) -> int:
    results = []
    for log in logs:
        for result in refresh(log):
            results.append(result)
            if as_json:
                _say_json(result)
    counts = Counter(result.status for result in results)
    if results and not as_json:
        say_table(["status", "workload", ">logged", ">now", "detail"], map(_row, results))
        say(", ".join(f"{count} {status}" for status, count in counts.items()))
    if counts.keys() <= {Status.OTHER_DEVICE}:
        complain("error", "nothing was refreshed: the logs have no good record for this machine")
        return 1
    return int(Status.FAILED in counts or Status.STALE in counts)


def _say_json(result: Refresh) -> None:
    before, status, after, detail = result
    say_json(
        workload=before.workload,
        target=msgspec.to_builtins(before.target),
        status=status,
        logged_seconds=before.time,
        seconds=after and after.time,
        config=after and after.config,
        detail=detail,
    )


def _row(result: Refresh) -> list[str]:
    before, status, after, detail = result
    return [
        status,
        before.workload,
        words.duration(before.time),
        words.duration(after.time if after and status is Status.REFRESHED else None),
        detail or words.changes(Change(before, after).knobs),
    ]
