"""What is worked out once: attributes, and the results of functions of a graph's parts."""

import itertools
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_GRAPHS_REMEMBERED = 64

_graph_numbers = itertools.count(1)
_memo_clearers: list[Callable[[], None]] = []


class cached_property(Generic[T]):
    """Python 3.11's own holds a lock, which a child forked meanwhile would wait on for ever."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = self._compute(instance)
        vars(instance)[self._compute.__name__] = value  # which hides this descriptor from now on
        return value


def memoized(maxsize: int) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """`lru_cache` for a function of nodes, stages or definitions, which keep their graph alive."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        cached = lru_cache(maxsize)(function)
        _memo_clearers.append(cached.cache_clear)
        return cached

    return decorate


def note_new_graph() -> None:
    """The tables are sized for one search, and would otherwise hold thousands of dead graphs."""
    if next(_graph_numbers) % _GRAPHS_REMEMBERED == 0:
        for clear in _memo_clearers:
            clear()
