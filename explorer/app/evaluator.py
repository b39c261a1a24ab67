"""The thread that compiles, checks and times for the explorer. The latest wish comes first."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from tunewright.compiler.errors import InputError
from tunewright.ops.templates.knobs import Config
from tunewright.tuner.errors import TuningError
from tunewright.tuner.logs.history import TaskHistory
from tunewright.tuner.logs.record import Record, config_key
from tunewright.tuner.measuring.jobs import job_for
from tunewright.tuner.measuring.local import LocalMeasurer
from tunewright.tuner.measuring.measurer import Candidate
from tunewright.tuner.measuring.messages import Outcome, Recipe
from tunewright.tuner.measuring.worker import WorkerLost
from tunewright.tuner.search.final_round import final_round
from tunewright.tuner.search.search import Budget, Search

_SETTLE_SECONDS = 0.06  # longer than a held key takes to repeat
_SECONDS_BETWEEN_UPDATES = 0.4
_FINAL_SECONDS = 0.2
_MOST_ATTEMPTS = 3
_PROMISING = 1.02  # times the best


class Evaluator:
    """`changed` is called on the evaluator's thread, and returns only once the screen is drawn."""

    def __init__(self, history: TaskHistory, changed: Callable[[], None]) -> None:
        self.history = history
        self.results: dict[str, Record] = {}  # by config, from this session
        self.listing: tuple[str, str, str] = ("", "", "")  # a config's key, its IR and its assembly
        self.ceilings: dict[str, float] | None = None
        self.search: Search | None = None
        self.is_searching = False
        self.search_ending = ""
        self.problem = ""
        self._changed = changed
        self._measurer = LocalMeasurer(history.target)
        try:
            self._job = job_for(history.task, self._measurer)
        except InputError:
            self._measurer.close()
            raise
        self._wanted: Config = history.default
        self._queued: list[Config] = [history.default]
        self._promising: list[Config] = []
        self._locked: Config = {}
        self._touched = self._shown = 0.0
        self._is_closing = False
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def want(self, config: Config) -> None:
        self._wanted = config
        self.touch()

    def touch(self) -> None:
        """The screen is about to be drawn, which would disturb a timing."""
        self._touched = time.monotonic()
        self._wake.set()

    def sweep(self, configs: Sequence[Config]) -> None:
        self._queued = [self.history.default, *configs]
        self.touch()

    def set_searching(self, is_searching: bool, locked: Config) -> None:
        self._locked, self.is_searching = locked, is_searching
        self.touch()

    def close(self) -> None:
        """A promising trial still gets its final round. A hung one ends with the process."""
        self._is_closing, self.is_searching = True, False
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join(5)
        if not self._thread.is_alive():
            self._measurer.close()

    def _serve(self) -> None:
        try:
            while not self._is_closing:
                self._wake.clear()
                if (rest := self._touched + _SETTLE_SECONDS - time.monotonic()) > 0:
                    time.sleep(rest)
                elif self._work():
                    self._changed()
                else:
                    self._wake.wait()
            self._conclude()
        except (InputError, TuningError, OSError) as error:
            self.problem, self.is_searching = str(error), False
            self._changed()

    def _work(self) -> bool:
        """One piece of it, the most urgent. Returns whether there was any."""
        wanted = self._wanted
        if config_key(wanted) not in self.results:
            self._time(wanted, lambda: self._wanted is wanted)
        elif self.listing[0] != config_key(wanted):
            texts = ("", "")
            with suppress(InputError, WorkerLost):
                texts = self._measurer.listing(self._candidate(wanted).recipe)
            self.listing = config_key(wanted), *texts
        elif waiting := [
            config for config in self._queued if config_key(config) not in self.results
        ]:
            self._time(waiting[0], lambda: True)
        elif self.ceilings is None:
            self.ceilings = self._measurer.ceilings()
        elif self.is_searching:
            self._search()
        else:
            return self._conclude()
        return True

    def _candidate(self, config: Config) -> Candidate:
        return Candidate(config, Recipe.of(self.history.task.schedule(config, self.history.target)))

    def _time(self, config: Config, is_still_wanted: Callable[[], bool]) -> None:
        for _ in range(_MOST_ATTEMPTS):
            started = time.monotonic()
            try:
                self._measurer.submit(self._job, self._candidate(config), self._patience)
                ((_, outcome),) = self._measurer.collect()
            except InputError as error:
                outcome = Outcome("invalid", detail=str(error))
            if outcome.status != "ok" or self._touched < started:
                break
            if not is_still_wanted() or self._is_closing:
                return
        earlier = self.history.winner
        record = self.results[config_key(config)] = self.history.log_trial(
            config, outcome, "manual"
        )
        if earlier and record.config != earlier.config and record.time < _PROMISING * earlier.time:
            self._promising.append(config)

    @property
    def _patience(self) -> float:
        """As a time to beat, it lets a slow config be timed in full, and a hung one be given up."""
        default = self.results.get(config_key(self.history.default))
        return 20 * default.time if default else math.inf

    def _search(self) -> None:
        locked, wanted, queued = self._locked, self._wanted, self._queued
        self.search = self.search or Search(
            self.history, self._measurer, self._job, fixed=locked, watcher=self._watch
        )

        def is_cancelled() -> bool:
            return (
                not self.is_searching
                or self._wanted is not wanted
                or self._queued is not queued
                or self._locked is not locked
            )

        self.search.run(Budget(), is_cancelled=is_cancelled)
        if self.search.stopped:
            self.is_searching = False
        if self._locked != locked:
            self._conclude()

    def _watch(self, search: Search, record: Record | None) -> None:
        if time.monotonic() > self._shown + _SECONDS_BETWEEN_UPDATES:
            self._changed()
            self._shown = time.monotonic()

    def _conclude(self) -> bool:
        """The final round that a paused search, or a promising trial by hand, has earned."""
        if search := self.search:
            search.finish(2 * _FINAL_SECONDS)
            self.search, self.search_ending = None, search.stopped or "paused"
        elif self._promising:
            newcomers, self._promising = self._promising[-5:], []
            final_round(self.history, self._measurer, self._job, newcomers, _FINAL_SECONDS, {})
        else:
            return False
        return True
