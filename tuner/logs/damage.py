"""Lines that are no plain record: what can be saved of them, and whether the file is a log."""

import re

import msgspec

from tunewright.compiler.errors import InputError
from tunewright.tuner.logs.record import DECODER, VERSION, Record

_MOST_REPORTED = 20
_MOST_LINES_BEFORE_A_RECORD = 50
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_CONFLICT_MARKERS = (b"<<<<<<<", b"=======", b">>>>>>>", b"|||||||")
_BEFORE_A_RECORD = re.compile(rb'(?=\{"version":)')
_START_OF_OUR_RECORDS = b'{"version":%d,"workload":' % VERSION
# As Python's json writes them.
_NOT_A_NUMBER = re.compile(rb'(?<=":)\s*(NaN|-?Infinity)(?=\s*[,}])')
_TVM_RECORDS = {  # by how a line begins
    "AutoTVM": rb'\s*\{\s*"(i|input)"\s*:\s*\[\s*"',
    "auto-scheduler": rb'\s*\{\s*"i"\s*:\s*\[\s*\[',
    "MetaSchedule": rb"\s*\[\s*\d+\s*,\s*\[\s*\[\s*\[",
}


class _Versioned(msgspec.Struct):
    """What the records of every version have."""

    version: int
    workload: msgspec.Raw


class Damage:
    """Of one file. It is held back until it is clear that the file is a log at all."""

    def __init__(self, path: object) -> None:
        self.is_log = False
        self._path = path
        self._count = 0
        self._first_problems: list[str] = []

    @property
    def is_hopeless(self) -> bool:
        return self._count > _MOST_LINES_BEFORE_A_RECORD and not self.is_log

    def salvage(self, number: int, line: bytes) -> list[Record]:
        """The records in a line that does not decode as one."""
        if not self.is_log:
            _refuse_tvm(line, self._path)
        place = f"{self._path}:{number}"
        records, problem = _salvaged(line, place)
        if records or _begins_like_ours(line):
            self.is_log = True
        if problem:
            self._count += 1
            if self._count <= _MOST_REPORTED:
                self._first_problems.append(f"{place}: {problem}")
        return records

    def report(self) -> list[str]:
        """The warnings for a log. A file that is none raises an InputError."""
        problems = self._first_problems
        if problems and not self.is_log:
            raise InputError(
                f"{self._path} is not a tunewright log: "
                f"it holds no record, as UTF-8 JSON Lines ({problems[0]})"
            )
        messages = [f"{problem}; the line is skipped" for problem in problems]
        if unreported := self._count - len(problems):
            messages.append(f"{self._path}: {unreported} more damaged lines are skipped")
        return messages


def other_version_error(place: str, version: int) -> InputError:
    advice = "; upgrade tunewright to read it" if version > VERSION else ""
    return InputError(
        f"{place} has format version {version}, and this release reads version {VERSION}{advice}"
    )


def _begins_like_ours(line: bytes) -> bool:
    """This shows a log whose only line is torn. A brace alone could begin any JSON."""
    start = line.strip()[: len(_START_OF_OUR_RECORDS)]
    return len(start) > 1 and _START_OF_OUR_RECORDS.startswith(start)


def _refuse_tvm(line: bytes, path: object) -> None:
    for tuner, pattern in _TVM_RECORDS.items():
        if re.match(pattern, line.removeprefix(_BYTE_ORDER_MARK)):
            raise InputError(
                f"{path} is a log of TVM's {tuner}, not a tunewright log. Its configs are for "
                "TVM's schedules; tune its workloads again with `tunewright tune`"
            )


def _salvaged(line: bytes, place: str) -> tuple[list[Record], str]:
    """Its records, and what is wrong with the rest of it.

    `cat` can leave a byte-order mark, or the start of another file, anywhere in a line.
    """
    line = _NOT_A_NUMBER.sub(b"null", line.replace(_BYTE_ORDER_MARK, b""))
    if line.startswith(_CONFLICT_MARKERS):
        return [], "a merge-conflict marker"
    records = []
    problem = ""
    for piece in _BEFORE_A_RECORD.split(line):
        try:
            records += DECODER.decode_lines(piece)
        except RecursionError:
            problem = "it is nested too deeply"
        except ValueError as error:
            problem = str(error)
            _refuse_other_version(piece, place)
    return records, problem


def _refuse_other_version(text: bytes, place: str) -> None:
    try:
        version = msgspec.json.decode(text, type=_Versioned).version
    except (ValueError, RecursionError):
        return
    if version != VERSION:
        raise other_version_error(place, version) from None
