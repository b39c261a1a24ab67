"""What a person has done so far with one task: the config in hand, its past, locks and pins."""

import json
import math
from typing import Any

from tunewright.compiler.errors import InputError
from tunewright.compiler.schedule import Schedule
from tunewright.explorer import words
from tunewright.ops.templates.knobs import Config, Knob
from tunewright.tuner.costs.prior import as_rows, features, prior_scores
from tunewright.tuner.logs.history import TaskHistory

_MOST_PINS = 2


class Session:
    """A move that cannot be made raises an InputError that says why."""

    def __init__(self, history: TaskHistory) -> None:
        self.history = history
        self.task = history.task
        self.target = history.target
        self.space = history.space
        winner = history.winner
        self.config: Config = self.space.nearest(winner.config) if winner else history.default
        self.locked: set[str] = set()
        self.pinned: list[Config] = []
        self._past: list[Config] = []
        self._future: list[Config] = []

    @property
    def knobs(self) -> list[Knob]:
        return self.space.knobs(self.config)

    @property
    def fixed(self) -> Config:
        """The values of the locked knobs."""
        return {name: value for name, value in self.config.items() if name in self.locked}

    def schedule(self, config: Config) -> Schedule:
        return self.task.plan(self.target).schedule(config)

    def predicted(self, config: Config) -> float:
        """Seconds, by the shipped model; infinite if the config has no schedule."""
        try:
            rows = as_rows([features(self.schedule(config), self.target)])
        except InputError:
            return math.inf
        (score,) = prior_scores(rows, self.target)
        return math.exp(score)

    def turned(self, knob: Knob, value: Any) -> Config:
        return self.space.nearest({**self.config, knob.name: value})

    def step(self, knob: Knob, direction: int) -> str:
        """Sizes have ends, and other choices go round. Returns what else changed."""
        index = knob.options.index(self.config[knob.name]) + direction
        has_ends = len(knob.options) == 1 or type(knob.options[0]) is int
        if has_ends and index < 0:
            raise InputError(f"{knob.name} goes no lower: its values end here")
        if has_ends and index >= len(knob.options):
            raise InputError(f"{knob.name} goes no higher: {knob.limit or 'its values end here'}")
        return self._turn(knob, knob.options[index % len(knob.options)])

    def enter(self, knob: Knob, text: str) -> str:
        """Returns what else changed."""
        typed = text.strip()
        for option in knob.options:
            if typed in (words.setting(option), json.dumps(option), str(option)):
                return self._turn(knob, option)
        reason = f": {knob.limit}" if knob.limit else ""
        listed = ", ".join(map(words.setting, knob.options))
        raise InputError(f"{knob.name} cannot be {typed}{reason}. Choose from: {listed}")

    def go(self, config: Config) -> None:
        self._check_locks(config)
        if config != self.config:
            self._past.append(self.config)
            self._future.clear()
            self.config = self.space.nearest(config)

    def undo(self) -> None:
        if not self._past:
            raise InputError("there is nothing to undo")
        self._move(source=self._past, destination=self._future)

    def redo(self) -> None:
        if not self._future:
            raise InputError("there is nothing to redo")
        self._move(source=self._future, destination=self._past)

    def pin(self) -> None:
        self.pinned = [*self.pinned, self.config][-_MOST_PINS:]

    def _move(self, source: list[Config], destination: list[Config]) -> None:
        self._check_locks(source[-1])
        destination.append(self.config)
        self.config = source.pop()

    def _turn(self, knob: Knob, value: Any) -> str:
        before = self.config
        after = self.turned(knob, value)
        followers = {
            name: new
            for name, new in after.items()
            if name != knob.name and name in before and before[name] != new
        }
        self.go(after)
        return f"to stay legal: {words.settings(followers)}" if followers else ""

    def _check_locks(self, config: Config) -> None:
        for name, value in self.fixed.items():
            if config.get(name) != value:
                raise InputError(f"that would change {name}, which is locked")
