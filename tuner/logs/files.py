"""Reading and writing logs."""

import fcntl
import io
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
from tunewright.tuner.logs.damage import Damage, other_version_error
from tunewright.tuner.logs.record import DECODER, VERSION, Record

PathLike: TypeAlias = str | os.PathLike[str]

MAX_LINE_BYTES = 2**24

_encoder = msgspec.json.Encoder()


def default_log(device: Device) -> Path:
    return Path("tuning_logs") / f"{device_slug(device)}.jsonl"


def device_slug(device: Device) -> str:
    description = f"{device.model} {device.isa} {device.threads}t"
    return "-".join(re.findall(r"[a-z0-9]+", description.lower()))


def read_log(path: PathLike) -> Iterator[Record]:
    """Damaged lines are skipped, and warned of at the end."""
    damage = Damage(path)
    for number, line in _lines(Path(path)):
        try:
            records = [DECODER.decode(line)]
            damage.is_log = True
        except (ValueError, RecursionError):
            records = damage.salvage(number, line)
            if damage.is_hopeless:
                break
        for record in records:
            if record.version != VERSION:
                raise other_version_error(f"{path}:{number}", record.version)
            yield record
    for message in damage.report():
        warnings.warn(message, LogWarning, stacklevel=2)


def append(path: PathLike, records: Iterable[Record]) -> None:
    """All of them or none, even beside other writers. The caller has made sure that it is a log."""
    data = _encoder.encode_lines(records)
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with Path(path).open("a+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            _append_whole(file, data)
    except OSError as error:
        raise LogWriteError(f"cannot write to the log {path}: {error.strerror}") from None


def write_log(path: PathLike, records: Iterable[Record]) -> None:
    replace_atomically(Path(path), _encoder.encode_lines(records))


def _append_whole(file: io.FileIO, data: bytes) -> None:
    size = os.fstat(file.fileno()).st_size
    ends_in_a_torn_line = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
    if ends_in_a_torn_line:
        data = b"\n" + data
    try:
        while data:
            written = file.write(data)
            data = data[written:]
    except BaseException:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            file.truncate(size)
        raise


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """With their numbers."""
    try:
        with path.open("rb") as file:
            read_line = partial(file.readline, MAX_LINE_BYTES + 1)
            for number, line in enumerate(iter(read_line, b""), 1):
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
