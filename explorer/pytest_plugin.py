"""`pytest --tuned-log FILE` makes each workload of a log a test. Unused, it imports nothing."""

from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tunewright")
    group.addoption(
        "--tuned-log",
        action="append",
        type=Path,
        metavar="FILE",
        help="test the best records of a log, or of each log in a folder",
    )
    group.addoption(
        "--tuned-import",
        action="append",
        type=Path,
        default=[],
        metavar="FILE.py",
        help="run a file, and test its operators as they are now",
    )
    group.addoption(
        "--tuned-timing", action="store_true", help="also fail a kernel that has become slower"
    )
    group.addoption(
        "--tuned-tolerance", default="25%", metavar="PERCENT", help="how much slower is too slow"
    )


@pytest.hookimpl(tryfirst=True)  # before -k and -m choose among the items
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> None:
    if logs := session.config.getoption("tuned_log"):
        from tunewright.explorer.pytest_items import collect

        items.extend(collect(session, logs))


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    remarks = [
        f"{report.head_line}: {remark}"
        for report in terminalreporter.stats.get("passed", ())
        for name, remark in report.user_properties
        if name == "tunewright"
    ]
    if remarks:
        terminalreporter.section("tunewright")
        terminalreporter.line("\n".join(remarks))
