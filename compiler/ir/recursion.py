"""Room on Python's stack for the passes, which recurse once or more for each level of a formula.

The limit belongs to the host program, so it is raised only while a pass runs, and only once a
formula deep enough to need that has been made.
"""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

from tunewright.compiler.errors import InputError

P = ParamSpec("P")
T = TypeVar("T")

MAX_DEPTH = 2000
SHALLOW = 64  # any pass can take this within Python's usual limit
_FRAMES_PER_LEVEL = 6


class _Room:
    """The raised limit, which the last of the threads that use it puts back."""

    def __init__(self) -> None:
        self.is_needed = False
        self._lock = threading.Lock()
        self._users = 0
        self._host_limit = 0
        os.register_at_fork(
            before=self._lock.acquire,
            after_in_parent=self._lock.release,
            after_in_child=self._lock.release,
        )

    @contextmanager
    def made(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._host_limit = sys.getrecursionlimit()
                sys.setrecursionlimit(self._host_limit + _FRAMES_PER_LEVEL * MAX_DEPTH)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    sys.setrecursionlimit(self._host_limit)


_room = _Room()


def allow_depth(depth: int) -> None:
    """Called for each expression that is deeper than SHALLOW."""
    if depth > MAX_DEPTH:
        raise InputError(f"a formula nests more than {MAX_DEPTH} operations; use a reduction")
    _room.is_needed = True


def recursive(function: Callable[P, T]) -> Callable[P, T]:
    """Marks the entry to a pass that recurses over expressions."""

    @functools.wraps(function)
    def with_room(*arguments: P.args, **keywords: P.kwargs) -> T:
        if not _room.is_needed:
            return function(*arguments, **keywords)
        with _room.made():
            return function(*arguments, **keywords)

    return with_room
