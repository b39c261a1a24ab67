"""Timing on a machine that is never quite quiet."""

import math
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median, median_high, quantiles

import numpy as np

from tunewright.compiler.backends.target import Timer

_SHORTEST_SAMPLE = 300e-6
_WARM_UP_SECONDS = 0.003  # a core that was idle takes about 2 ms to reach its full speed
_HOPELESS, _UNPROMISING = 3.0, 1.2  # times the best so far
_OUTDATED = 1.5  # an anchor that is so much slower costs too much, and is bound by other things
_SUDDEN = 1.1
_STEADY = 0.03
_TURNS_OF_A_LEADER = 5
_SAMPLES_PER_TURN = 3
_SHORTEST_TURN = 0.0012
_MOST_SECONDS = 0.02
_TURN_SECONDS = 0.002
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
            seconds = self.once()
            if not self._evict:
                self._calls = math.ceil(_SHORTEST_SAMPLE / max(seconds, 1e-8))
            if time.perf_counter() > end:
                return seconds

    def refill(self) -> None:
        """The caches, after another kernel has run."""
        self._timer(1)

    def sample(self) -> None:
        self.samples.append(self.once())

    def once(self) -> float:
        if self._evict:
            self._evict()
        return self._timer(self._calls) / self._calls


class Pacer:
    """Times the candidates of one task, each beside the same earlier one.

    On a shared machine, speed comes and goes by half within a second. The earlier kernel's time
    says how slow the machine is just now, so that a good candidate is not lost to a bad moment.
    """

    def __init__(self) -> None:
        self._anchor: Stopwatch | None = None
        self._anchor_seconds = math.inf  # at a pace of 1, as is the best
        self._best = math.inf
        self._latest = 1.0

    def time(self, watch: Stopwatch, best: float) -> float | None:
        """Repeat until two turns agree, and no longer than the candidate deserves.

        Returns the pace, unless the candidate is so far behind the `best` that it does not matter.
        """
        if (first := watch.warm_up()) > _HOPELESS * best:
            watch.samples.append(first)
            return None
        turns, deadline = list[float](), time.perf_counter() + _MOST_SECONDS
        count = min(math.ceil(_SHORTEST_TURN / first), _SAMPLES_PER_TURN)
        while True:
            for _ in range(count):
                watch.sample()
            turns.append(median(watch.samples[-count:]) / self._pace())
            steady = median_high(turns)
            is_behind = min(turns) > _UNPROMISING * max(best, self._best)
            is_confirmed = sum(abs(turn / steady - 1) < _STEADY for turn in turns) > 1
            is_done = is_behind or is_confirmed or time.perf_counter() > deadline
            # The leaders are where luck gathers, and an anchor's error would stay for good.
            if is_done and (steady >= self._best or len(turns) >= _TURNS_OF_A_LEADER):
                break
            if first < _WARM_UP_SECONDS:
                watch.refill()
        self._best = min(self._best, steady)
        if _OUTDATED * steady < self._anchor_seconds:
            self._anchor, self._anchor_seconds = watch, steady
        return watch.seconds / steady

    def _pace(self) -> float:
        """A sudden slowness must last, since the anchor's threads may only have been asleep."""
        if self._anchor is None:
            return 1.0
        if self._anchor_seconds < _WARM_UP_SECONDS:
            self._anchor.refill()
        pace = self._anchor.once() / self._anchor_seconds
        deadline = time.perf_counter() + _WARM_UP_SECONDS
        while pace > _SUDDEN * self._latest and time.perf_counter() < deadline:
            pace = min(pace, self._anchor.once() / self._anchor_seconds)
        self._latest = pace
        return pace


def time_in_turns(
    watches: Sequence[Stopwatch], seconds: float, gauges: Sequence[Stopwatch] = ()
) -> list[float]:
    """The seconds of each watch and then of each gauge, all at one speed of the machine."""
    if not watches:
        return []
    deadline, rounds = time.perf_counter() + seconds, list[list[float]]()
    while time.perf_counter() < deadline or len(rounds) < _FEWEST_TURNS:
        order = 1 if len(rounds) % 2 else -1
        turns = [_take_turn(watch, _TURN_SECONDS) for watch in watches[::order]][::order]
        rounds.append([*turns, *(_take_turn(gauge, 0) for gauge in gauges)])
    return levelled(rounds, len(watches))


def levelled(rounds: Sequence[Sequence[float]], judges: int) -> list[float]:
    """One time for each column, as in the quieter rounds. The first columns judge each round.

    Plain medians would not do: with two speeds of the machine, each might land on another one.
    """
    logs = np.log(rounds)
    levels = np.median((logs - np.median(logs, axis=0))[:, :judges], axis=1, keepdims=True)
    times: list[float] = np.exp(np.median(logs - levels, 0) + np.quantile(levels, 0.25)).tolist()
    return times


def _take_turn(watch: Stopwatch, seconds: float) -> float:
    """The last one has emptied the caches, and may have let the threads fall asleep."""
    watch.warm_up()
    first, end = len(watch.samples), time.perf_counter() + seconds
    watch.sample()
    while time.perf_counter() < end:
        watch.sample()
    return median(watch.samples[first:])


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
