"""The tests that the pytest plugin adds."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from tunewright.compiler.errors import InputError
from tunewright.explorer.commands.check import parse_tolerance
from tunewright.explorer.imports import import_files
from tunewright.explorer.literal import literal
from tunewright.tuner.logs.best import Leaderboards
from tunewright.tuner.logs.record import Record
from tunewright.tuner.measuring.regression import Checker, Verdict


def collect(session: pytest.Session, logs: list[Path]) -> Iterator[pytest.Item]:
    config = session.config
    try:
        import_files(config.getoption("tuned_import"))
        tolerance = None
        if config.getoption("tuned_timing"):
            tolerance = parse_tolerance(config.getoption("tuned_tolerance"))
        checker = Checker(tolerance)
        config.add_cleanup(checker.close)
        for log in _log_files(logs):
            parent = _Log.from_parent(session, path=log.resolve())
            for record in Leaderboards.read([log]).winners():
                item = _Workload.from_parent(
                    parent, name=literal(record.workload), record=record, checker=checker
                )
                session.ihook.pytest_itemcollected(item=item)
                yield item
    except InputError as error:
        raise pytest.UsageError(literal(error)) from None


def _log_files(paths: list[Path]) -> Iterator[Path]:
    for path in paths:
        if path.is_dir():
            yield from sorted(path.glob("*.jsonl"))
        else:
            yield path


class _Log(pytest.File):
    def collect(self) -> list[pytest.Item]:
        return []


class _Workload(pytest.Item):
    def __init__(self, *, record: Record, checker: Checker, **keywords: Any) -> None:
        super().__init__(**keywords)
        self._record = record
        self._checker = checker

    def runtest(self) -> None:
        finding = self._checker.check(self._record)
        if finding.verdict is Verdict.OTHER_DEVICE:
            pytest.skip(literal(finding.detail))
        if finding.verdict.is_failure:
            pytest.fail(literal(f"{finding.verdict}: {finding.detail}"), pytrace=False)
        if finding.detail:
            advice = "" if self._record.is_defined_here else "; give its file with --tuned-import"
            self.user_properties.append(("tunewright", literal(finding.detail + advice)))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
