"""Runs of steps that are the same for most configs, taken once and then reused."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from tunewright.compiler.caching import memoized
from tunewright.compiler.graph.definitions import Definition, Graph
from tunewright.compiler.schedule import Schedule
from tunewright.compiler.schedule.draft import StageDraft

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def remembered(
    take_steps: Callable[Concatenate[StageDraft, Arguments], Result],
) -> Callable[Concatenate[StageDraft, Arguments], Result]:
    """For a function that takes the first steps on the loops of one stage.

    Its other arguments must be hashable, and its result immutable.
    """

    @memoized(maxsize=1024)
    def alone(
        definition: Definition, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> tuple[Schedule, Result]:
        graph = Graph(tuple(definition.reads), frozenset(), (definition,), definition.outputs)
        draft = Schedule(graph).draft()
        result = take_steps(draft[definition.name], *args, **kwargs)
        return draft.schedule, result

    @wraps(take_steps)
    def reuse_steps(
        stage: StageDraft, /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        schedule = stage.draft.schedule
        part, result = alone(schedule.stage(stage.name).definition, *args, **kwargs)
        stage.draft.schedule = schedule.adopt(part)
        return result

    return reuse_steps
