"""From a task's graph to its space of configs, and from a config to a schedule."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from tunewright.compiler.backends.cpu.target import CpuTarget
from tunewright.compiler.backends.registry import as_target
from tunewright.compiler.backends.target import Target
from tunewright.compiler.errors import ArgumentTypeError, ScheduleError
from tunewright.compiler.graph.definitions import Definition, Graph, live_definitions
from tunewright.compiler.rewrites.coalescing import coalesce
from tunewright.compiler.runtime.signature import Signature
from tunewright.compiler.schedule import Schedule
from tunewright.ops.templates.cpu import cpu_template
from tunewright.ops.templates.cuda import cuda_template
from tunewright.ops.templates.grouping.inlining import fuse
from tunewright.ops.templates.knobs import Config, Knobs, Space
from tunewright.ops.templates.template import EmptyTemplate, Template

UserTemplate = Callable[[Schedule, Knobs], Schedule]


class Plan(ABC):
    space: Space

    @abstractmethod
    def schedule(self, config: Config) -> Schedule:
        """For a config of the space."""


class StructuralPlan(Plan):
    def __init__(self, graph: Graph, target: Target) -> None:
        self._graph = coalesce(fuse(graph))
        self._templates = list(_grouped(self._graph, target))[::-1]
        self.space = Space([template.declare for template in self._templates], target.most_threads)

    def schedule(self, config: Config) -> Schedule:
        parts = list(zip(self._templates, self.space.parts(config)))
        definitions = [d for template, own in parts for d in template.definitions(own)]
        live = live_definitions(definitions, self._graph.outputs)
        draft = Schedule(replace(self._graph, definitions=tuple(live))).draft()
        for template, own in parts:
            template.apply(draft, own)
        return draft.schedule


def _grouped(graph: Graph, target: Target) -> Iterator[Template]:
    """A template for each group of stages, the last first."""
    taken: set[Definition] = set()
    for definition in (d for d in reversed(graph.definitions) if d not in taken):
        if not any(buffer.size for buffer in definition.outputs):
            found: Template = EmptyTemplate(definition)
        elif isinstance(target, CpuTarget):
            found = cpu_template(definition, graph, target)
        else:
            found = cuda_template(definition, graph)
        taken.update(found.members)
        yield found


class UserPlan(Plan):
    def __init__(self, graph: Graph, target: Target, template: UserTemplate) -> None:
        self._plain = Schedule(graph)
        self._template = template
        self._most_threads = target.most_threads
        self.space = Space([self._declare], target.most_threads)

    def schedule(self, config: Config) -> Schedule:
        return self._run(Knobs(lambda knob: config[knob.name], self._most_threads))

    def _declare(self, knobs: Knobs) -> None:
        with suppress(ScheduleError):  # such a config is in the space, and is logged as invalid
            self._run(knobs)

    def _run(self, knobs: Knobs) -> Schedule:
        result = self._template(self._plain, knobs)
        if not isinstance(result, Schedule) or _types(result.graph) != _types(self._plain.graph):
            raise ArgumentTypeError(
                "a template must return a schedule, of a graph with the task's inputs and outputs"
            )
        return result


def _types(graph: Graph) -> list[list[object]]:
    return [[parameter[1:] for parameter in side] for side in Signature.of(graph)]


USER_TEMPLATES: dict[tuple[object, str], UserTemplate] = {}


def template(
    operator: Callable[..., object], target: str = "cpu"
) -> Callable[[UserTemplate], UserTemplate]:
    """Register `function(schedule, knobs) -> schedule` for tasks that are one call of it."""

    def register(function: UserTemplate) -> UserTemplate:
        USER_TEMPLATES[operator, as_target(target).family] = function
        return function

    return register
