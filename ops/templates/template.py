"""What a template is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from typing import Any

from tunewright.compiler.graph.definitions import Definition, Routine
from tunewright.compiler.schedule.draft import Draft, StageDraft
from tunewright.ops.templates.knobs import Config, Knobs


class Template(ABC):
    """The ways to compute one group of definitions."""

    def __init__(self, *members: Definition) -> None:
        self.members = members

    @abstractmethod
    def declare(self, knobs: Knobs) -> None:
        """Offer the knobs. The options of one may depend on the values of those before."""

    def definitions(self, config: Config) -> Sequence[Definition]:
        """Equivalent ones. New stages are named after the last member, with a dot and a role."""
        return self.members

    @abstractmethod
    def apply(self, draft: Draft, config: Config) -> None:
        """Schedule the stages of `definitions(config)`."""


class RoutineTemplate(Template):
    """Every knob but "threads" chooses how the routine is written."""

    def __init__(self, routine: Routine) -> None:
        super().__init__(routine)
        assert routine.pattern
        self.routine = routine
        self.pattern = routine.pattern
        self._built = cache(self.build)

    @abstractmethod
    def build(self, **settings: Any) -> Sequence[Routine]:
        """The routines that do the work, given the values of those knobs."""

    @abstractmethod
    def share(self, stage: StageDraft, threads: int) -> None:
        """Share the points of one of them among threads."""

    def definitions(self, config: Config) -> Sequence[Definition]:
        return self._built(**{name: value for name, value in config.items() if name != "threads"})

    def apply(self, draft: Draft, config: Config) -> None:
        for definition in self.definitions(config):
            self.share(draft[definition.name], config["threads"])


class EmptyTemplate(Template):
    """For a stage that has no elements."""

    def declare(self, knobs: Knobs) -> None:
        """There is nothing to choose."""

    def apply(self, draft: Draft, config: Config) -> None:
        """Lowering leaves it out."""
