"""Reading and writing logs."""

import fcntl
import os
import re
import stat
import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeAlias

import msgspec

from tunewright.compiler.backends.device import Device
from tunewright.compiler.errors import InputError
from tunewright.compiler.runtime.atomic import replace_atomically
from tunewright.tuner.errors import LogWarning, LogWriteError, MissingLogError
from tunewright.tuner.logs.record import VERSION, Record

PathLike: TypeAlias = str | os.PathLike[str]

MAX_LINE_BYTES = 2**24
_MOST_DAMAGE_REPORTED = 20
_MOST_LINES_BEFORE_A_RECORD = 50
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_START = b'{"version":'
_OUR_START = _START + b'%d,"workload":' % VERSION  # shows a log whose only line is torn
# As Python's json writes them.
_NOT_A_NUMBER = re.compile(rb'(?<=":)\s*(NaN|-?Infinity)(?=\s*[,}])')
_TVM_RECORDS = {  # by how a line begins
    "AutoTVM": rb'\s*\{\s*"(i|input)"\s*:\s*\[\s*"',
    "auto-scheduler": rb'\s*\{\s*"i"\s*:\s*\[\s*\[',
    "MetaSchedule": rb"\s*\[\s*\d+\s*,\s*\[\s*\[\s*\[",
}

_decoder = msgspec.json.Decoder(Record, strict=False)  # some tools rewrite 1 as 1.0
_encoder = msgspec.json.Encoder()


class _Versioned(msgspec.Struct):
    version: int
    workload: msgspec.Raw


def default_log(device: Device) -> Path:
    return Path("tuning_logs") / f"{device_slug(device)}.jsonl"


def device_slug(device: Device) -> str:
    return "-".join(
        re.findall(r"[a-z0-9]+", f"{device.model} {device.isa} {device.threads}t".lower())
    )


def read_log(path: PathLike) -> Iterator[Record]:
    damage: list[str] = []  # held back until it is clear that the file is a log at all
    damaged, is_log = 0, False
    for number, line in _lines(Path(path)):
        try:
            records = [_decoder.decode(line)]
        except (ValueError, RecursionError):
            if not is_log:
                _refuse_tvm(line, path)
            records, problem = _salvaged(line, f"{path}:{number}")
            is_log |= len(torn := line.strip()[: len(_OUR_START)]) > 1 and _OUR_START.startswith(
                torn
            )
            if problem and (damaged := damaged + 1) <= _MOST_DAMAGE_REPORTED:
                damage.append(f"{path}:{number}: {problem}")
        for record in records:
            if record.version != VERSION:
                raise _other_version(f"{path}:{number}", record.version)
            is_log = True
            yield record
        if damaged > _MOST_LINES_BEFORE_A_RECORD and not is_log:
            break
    if damaged and not is_log:
        raise InputError(
            f"{path} is not a tunewright log: it holds no record, as UTF-8 JSON Lines ({damage[0]})"
        )
    messages = [f"{problem}; the line is skipped" for problem in damage]
    if damaged > len(damage):
        messages.append(f"{path}: {damaged - len(damage)} more damaged lines are skipped")
    for message in messages:
        warnings.warn(message, LogWarning, stacklevel=2)


def append(path: PathLike, records: Iterable[Record]) -> None:
    """All of them or none, even beside other writers. The caller has made sure that it is a log."""
    data = _encoder.encode_lines(records)
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with Path(path).open("a+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            size = os.fstat(file.fileno()).st_size
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                data = b"\n" + data
            try:
                while data:
                    data = data[file.write(data) :]
            except BaseException:
                if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                    file.truncate(size)
                raise
    except OSError as error:
        raise LogWriteError(f"cannot write to the log {path}: {error.strerror}") from None


def write_log(path: PathLike, records: Iterable[Record]) -> None:
    replace_atomically(Path(path), _encoder.encode_lines(records))


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    try:
        with path.open("rb") as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES + 1), b""), 1):
                if len(line) > MAX_LINE_BYTES:
                    raise InputError(
                        f"{path}:{number}: "
                        f"a line of a log may have {MAX_LINE_BYTES:,} bytes at most"
                    )
                yield number, line
    except FileNotFoundError:
        raise MissingLogError(f"the log {path} does not exist") from None
    except OSError as error:
        raise InputError(f"cannot read the log {path}: {error.strerror}") from None


def _refuse_tvm(line: bytes, path: PathLike) -> None:
    for tuner, pattern in _TVM_RECORDS.items():
        if re.match(pattern, line.removeprefix(_BYTE_ORDER_MARK)):
            raise InputError(
                f"{path} is a log of TVM's {tuner}, not a tunewright log. Its configs are for "
                "TVM's schedules; tune its workloads again with `tunewright tune`"
            )


def _salvaged(line: bytes, place: str) -> tuple[list[Record], str]:
    """`cat` can leave a byte-order mark, or the start of another file, anywhere in a line."""
    line = _NOT_A_NUMBER.sub(b"null", line.replace(_BYTE_ORDER_MARK, b""))
    if line.startswith((b"<<<<<<<", b"=======", b">>>>>>>", b"|||||||")):
        return [], "a merge-conflict marker"
    records, problem = [], ""
    for piece in re.split(b"(?=%b)" % re.escape(_START), line):
        try:
            records += _decoder.decode_lines(piece)
        except RecursionError:
            problem = "it is nested too deeply"
        except ValueError as error:
            problem = str(error)
            try:
                version = msgspec.json.decode(piece, type=_Versioned).version
            except (ValueError, RecursionError):
                continue
            if version != VERSION:
                raise _other_version(place, version) from None
    return records, problem


def _other_version(place: str, version: int) -> InputError:
    advice = "; upgrade tunewright to read it" * (version > VERSION)
    return InputError(
        f"{place} has format version {version}, and this release reads version {VERSION}{advice}"
    )
