"""Timing on a machine that is never quite quiet."""

import math
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median, quantiles

from tunewright.compiler.target import Timer

_SHORTEST_SAMPLE = 300e-6
_WARM_UP_SECONDS = 0.003  # a core that was idle takes about 2 ms to reach its full speed
_HOPELESS, _UNPROMISING = 3.0, 1.2  # times the best so far
_STEADY = 0.03
_MOST_SAMPLES = 15
_MOST_SECONDS = 0.025
_TURN_SECONDS = 0.004
_FEWEST_TURNS = 3


class Stopwatch:
    """`evict` empties the caches before each call, where that is wanted."""

    def __init__(self, timer: Timer, evict: Callable[[], object] | None = None) -> None:
        self._timer = timer
        self._evict = evict
        self._calls = 1
        self.samples: list[float] = []

    @property
    def seconds(self) -> float:
        return median(self.samples)

    @property
    def spread(self) -> float | None:
        if len(self.samples) < 3:
            return None
        low, middle, high = quantiles(self.samples, method="inclusive")
        return (high - low) / middle

    def warm_up(self) -> float:
        """Also learns how many calls make a sample that the clock can tell."""
        end = time.perf_counter() + _WARM_UP_SECONDS
        while True:
            seconds = self._once()
            if not self._evict:
                self._calls = math.ceil(_SHORTEST_SAMPLE / max(seconds, 1e-8))
            if time.perf_counter() > end:
                return seconds

    def sample(self) -> None:
        self.samples.append(self._once())

    def _once(self) -> float:
        if self._evict:
            self._evict()
        return self._timer(self._calls) / self._calls


def time_alone(watch: Stopwatch, best: float) -> None:
    """Repeat until the samples agree, and no longer than the candidate deserves."""
    if (first := watch.warm_up()) > _HOPELESS * best:
        watch.samples.append(first)
        return
    deadline = time.perf_counter() + _MOST_SECONDS
    while len(watch.samples) < _MOST_SAMPLES:
        watch.sample()
        count, spread = len(watch.samples), watch.spread
        if count >= 2 and (
            min(watch.samples) > _UNPROMISING * best or time.perf_counter() > deadline
        ):
            return
        if count >= 5 and spread is not None and spread < _STEADY:
            return


def time_in_turns(
    watches: Sequence[Stopwatch], seconds: float, between: Sequence[Stopwatch] = ()
) -> None:
    """Drift in the machine's speed then falls on all alike. Those `between` get fewer turns."""
    start, turns, interludes = time.perf_counter(), 0, 0
    while (elapsed := time.perf_counter() - start) < seconds or turns < _FEWEST_TURNS:
        turns += 1
        if elapsed >= interludes * seconds / _FEWEST_TURNS or not watches:
            interludes += 1
            for watch in between:
                _take_turn(watch, 0)
        for watch in watches if turns % 2 else reversed(watches):
            _take_turn(watch, _TURN_SECONDS)


def _take_turn(watch: Stopwatch, seconds: float) -> None:
    """The last one has emptied the caches, and may have let the threads fall asleep."""
    watch.warm_up()
    end = time.perf_counter() + seconds
    watch.sample()
    while time.perf_counter() < end:
        watch.sample()


class Neighbours:
    """How much of our CPUs other programs take, from the moment this is made."""

    def __init__(self) -> None:
        self._start = self._reading()

    def share(self) -> float:
        used, own, passed = (now - then for now, then in zip(self._reading(), self._start))
        tick = 1 / os.sysconf("SC_CLK_TCK")  # the kernel counts no finer
        return min(max((used - own - 2 * tick) / (passed * len(os.sched_getaffinity(0))), 0), 1)

    @staticmethod
    def _reading() -> tuple[float, float, float]:
        ours = {f"cpu{number}" for number in os.sched_getaffinity(0)}
        rows = (line.split() for line in Path("/proc/stat").read_text().splitlines())
        ticks = sum(
            int(row[field]) for row in rows if row[0] in ours for field in (1, 2, 3, 6, 7, 8)
        )
        return ticks / os.sysconf("SC_CLK_TCK"), time.process_time(), time.perf_counter()
