"""What can go wrong in tuning, other than bad input."""

from tunewright.compiler.errors import InputError


class TuningError(RuntimeError):
    """Tuning could not be done, though what was asked for made sense."""


class MissingLogError(InputError, FileNotFoundError):
    """A log that was named does not exist."""


class LogWriteError(OSError):
    """A log could not be written. What it held before is still there."""


class LogWarning(UserWarning):
    """A line of a log could not be read. The other lines were."""
