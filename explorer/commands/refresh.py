"""`tunewright refresh`."""

from collections import Counter
from pathlib import Path

from tunewright.explorer import words
from tunewright.explorer.commands.output import ExitStatus, complain, say, say_json, say_table
from tunewright.tuner.logs.summary import Change
from tunewright.tuner.search.refreshing import Refresh, Status, refresh


def run(logs: list[Path], *, as_json: bool) -> ExitStatus:
    results = []
    for log in logs:
        for result in refresh(log):
            results.append(result)
            if as_json:
                _say_json(result)
    counts = Counter(result.status for result in results)
    if results and not as_json:
        headings = ["status", "workload", "logged", "now", "detail"]
        say_table(headings, map(_row, results), figures={"logged", "now"})
        say(words.tally(counts))
    if counts.keys() <= {Status.OTHER_DEVICE}:
        complain("error", "nothing was refreshed: the logs have no good record for this machine")
        return ExitStatus.FAILED
    if Status.FAILED in counts or Status.STALE in counts:
        return ExitStatus.FAILED
    return ExitStatus.DONE


def _say_json(result: Refresh) -> None:
    after = result.after
    say_json(
        workload=result.before.workload,
        target=result.before.target,
        status=result.status,
        logged_seconds=result.before.time,
        seconds=after.time if after else None,
        config=after.config if after else None,
        detail=result.detail,
    )


def _row(result: Refresh) -> list[str]:
    timed_again = result.after if result.status is Status.REFRESHED else None
    return [
        result.status,
        result.before.workload,
        words.duration(result.before.time),
        words.duration(timed_again.time if timed_again else None),
        result.detail or words.changes(Change(result.before, result.after).knobs),
    ]
