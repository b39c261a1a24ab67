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


class Session:
    def __init__(self, history: TaskHistory) -> None:
        self.history, self.task, self.target, self.space = (
            history,
            history.task,
            history.target,
            history.space,
        )
        self.config: Config = (
            self.space.nearest(history.winner.config) if history.winner else history.default
        )
        self.locked: set[str] = set()
        self.pinned: list[Config] = []
        self._past: list[Config] = []
        self._future: list[Config] = []

    @property
    def knobs(self) -> list[Knob]:
        return self.space.knobs(self.config)

    @property
    def fixed(self) -> Config:
        return {name: value for name, value in self.config.items() if name in self.locked}

    def schedule(self, config: Config) -> Schedule:
        return self.task.plan(self.target).schedule(config)

    def predicted(self, config: Config) -> float:
        """By the shipped model; infinite if the config has no schedule."""
        try:
            return math.exp(
                prior_scores(as_rows([features(self.schedule(config), self.target)]), self.target)[
                    0
                ]
            )
        except InputError:
            return math.inf

    def turned(self, knob: Knob, value: Any) -> Config:
        return self.space.nearest({**self.config, knob.name: value})

    def step(self, knob: Knob, direction: int) -> str:
        """Returns what else changed, or raises why it cannot."""
        at = knob.options.index(self.config[knob.name]) + direction
        is_ordered = type(knob.options[0]) is int
        if len(knob.options) == 1 or (is_ordered and not 0 <= at < len(knob.options)):
            way, reason = ("higher", knob.limit) if direction > 0 else ("lower", "")
            raise InputError(f"{knob.name} goes no {way}: {reason or 'its values end here'}")
        return self._turn(knob, knob.options[at % len(knob.options)])

    def enter(self, knob: Knob, text: str) -> str:
        for option in knob.options:
            if text.strip() in (words.setting(option), json.dumps(option), str(option)):
                return self._turn(knob, option)
        listed = ", ".join(map(words.setting, knob.options))
        raise InputError(
            f"{knob.name} cannot be {text.strip()}{f': {knob.limit}' if knob.limit else ''}. "
            f"Choose from: {listed}"
        )

    def go(self, config: Config) -> None:
        self._check_locks(config)
        if config != self.config:
            self._past.append(self.config)
            self.config, self._future = self.space.nearest(config), []

    def travel(self, is_back: bool) -> None:
        source, destination = (self._past, self._future) if is_back else (self._future, self._past)
        if not source:
            raise InputError(f"there is nothing to {'undo' if is_back else 'redo'}")
        self._check_locks(source[-1])
        destination.append(self.config)
        self.config = source.pop()

    def _turn(self, knob: Knob, value: Any) -> str:
        before, after = self.config, self.turned(knob, value)
        followers = {
            name: new
            for name, new in after.items()
            if name != knob.name and before.get(name, new) != new
        }
        self.go(after)
        return f"to stay legal: {words.settings(followers)}" if followers else ""

    def _check_locks(self, config: Config) -> None:
        for name, value in self.fixed.items():
            if config.get(name) != value:
                raise InputError(f"that would change {name}, which is locked")
