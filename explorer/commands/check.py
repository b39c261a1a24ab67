"""`tunewright check`."""

from collections import Counter
from pathlib import Path

import msgspec
from rich.text import Text

from tunewright.compiler.errors import InputError
from tunewright.explorer import words
from tunewright.explorer.commands.output import complain, say, say_json, say_table
from tunewright.tuner.logs.best import Leaderboards
from tunewright.tuner.measuring.regression import Checker, Finding, Verdict


def run(logs: list[Path], tolerance: str, as_json: bool) -> int:
    findings: list[Finding] = []
    with Checker(share(tolerance)) as checker:
        for record in Leaderboards.read(logs).winners():
            findings.append(finding := checker.check(record))
            if as_json:
                say_json(
                    workload=record.workload,
                    target=msgspec.to_builtins(record.target),
                    status=finding.verdict,
                    logged_seconds=record.time,
                    seconds=finding.seconds,
                    allowance=finding.allowance,
                    detail=finding.detail,
                )
    counts = Counter(finding.verdict for finding in findings)
    if findings and not as_json:
        say_table(["status", "workload", ">logged", ">now", "detail"], map(_row, findings))
        say(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    if counts.keys() <= {Verdict.OTHER_DEVICE}:
        complain("error", "nothing could be checked: the logs have no good record for this machine")
        return 1
    return int(any(verdict.is_failure for verdict in counts))


def share(text: str) -> float:
    """`25%`, `25` and `0.25` are the same."""
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        raise InputError(f"the tolerance must be a percentage such as 25%, not {text!r}") from None
    return number / 100 if text.endswith("%") or number >= 1 else number


def _row(finding: Finding) -> list[str | Text]:
    verdict, record = finding.verdict, finding.record
    style = "bold red" if verdict.is_failure else "green" if verdict is Verdict.OK else "dim"
    return [
        Text(verdict, style),
        record.workload,
        words.duration(record.time),
        words.duration(finding.seconds),
        finding.detail,
    ]
