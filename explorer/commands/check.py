"""`tunewright check`."""

from collections import Counter
from pathlib import Path

from rich.text import Text

from tunewright.compiler.errors import InputError
from tunewright.explorer import words
from tunewright.explorer.commands.output import ExitStatus, complain, say, say_json, say_table
from tunewright.tuner.logs.best import Leaderboards
from tunewright.tuner.measuring.regression import Checker, Finding, Verdict


def run(logs: list[Path], tolerance: str, *, as_json: bool) -> ExitStatus:
    findings = []
    with Checker(parse_tolerance(tolerance)) as checker:
        for record in Leaderboards.read(logs).winners():
            finding = checker.check(record)
            findings.append(finding)
            if as_json:
                _say_json(finding)
    counts = Counter(finding.verdict for finding in findings)
    if findings and not as_json:
        headings = ["status", "workload", "logged", "now", "detail"]
        say_table(headings, map(_row, findings), figures={"logged", "now"})
        say(words.tally(counts))
    if counts.keys() <= {Verdict.OTHER_DEVICE}:
        complain("error", "nothing could be checked: the logs have no good record for this machine")
        return ExitStatus.FAILED
    return ExitStatus.FAILED if any(verdict.is_failure for verdict in counts) else ExitStatus.DONE


def parse_tolerance(text: str) -> float:
    """`25%`, `25` and `0.25` are the same."""
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        raise InputError(f"the tolerance must be a percentage such as 25%, not {text!r}") from None
    return number / 100 if text.endswith("%") or number >= 1 else number


def _say_json(finding: Finding) -> None:
    say_json(
        workload=finding.record.workload,
        target=finding.record.target,
        status=finding.verdict,
        logged_seconds=finding.record.time,
        seconds=finding.seconds,
        allowance=finding.allowance,
        detail=finding.detail,
    )


def _row(finding: Finding) -> list[str | Text]:
    return [
        Text(finding.verdict, _style(finding.verdict)),
        finding.record.workload,
        words.duration(finding.record.time),
        words.duration(finding.seconds),
        finding.detail,
    ]


def _style(verdict: Verdict) -> str:
    if verdict.is_failure:
        return "bold red"
    return "green" if verdict is Verdict.OK else "dim"
