"""From a task's graph to its space of configs, and from a config to a schedule."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from tunewright.compiler.backends.registry import as_target
from tunewright.compiler.backends.target import Target
from tunewright.compiler.errors import ArgumentTypeError, ScheduleError
from tunewright.compiler.graph.definitions import Graph, live_definitions
from tunewright.compiler.runtime.signature import Signature
from tunewright.compiler.schedule import Schedule
from tunewright.ops.templates import cpu, cuda
from tunewright.ops.templates.grouping import Group, Grouping, grouped
from tunewright.ops.templates.grouping.chains import Chain
from tunewright.ops.templates.grouping.inlining import Fusion
from tunewright.ops.templates.knobs import Config, Knobs
from tunewright.ops.templates.space import Declare, Space, Variants
from tunewright.ops.templates.template import EmptyTemplate, Template

UserTemplate = Callable[[Schedule, Knobs], Schedule]

_FUSION = "fusion"


class _Family(NamedTuple):
    """The built-in templates of one family of targets."""

    suits_chain: Callable[[Chain], bool]
    template_for: Callable[[Group, Graph, Any], Template]


_FAMILIES = {
    "cpu": _Family(cpu.suits_chain, cpu.template_for),
    "cuda": _Family(cuda.suits_chain, cuda.template_for),
}


class Plan(ABC):
    space: Space

    @abstractmethod
    def schedule(self, config: Config) -> Schedule:
        """For a config of the space."""


class StructuralPlan(Plan):
    """A built-in template for each group of stages. Where grouping has a choice, it is a knob."""

    def __init__(self, graph: Graph, target: Target) -> None:
        self._graph = graph
        self._target = target
        self._arrangements: dict[str, _Arrangement] = {}
        alternatives = self._arrangement(Fusion.BALANCED).grouping.alternatives
        options = [fusion.value for fusion in (Fusion.BALANCED, *alternatives)]
        self.space = Space(Variants(_FUSION, options, self._parts), target.most_threads)

    def schedule(self, config: Config) -> Schedule:
        grouping, templates = self._arrangement(config.get(_FUSION, Fusion.BALANCED))
        graph = grouping.graph
        parts = list(zip(templates, self.space.parts(config)))
        definitions = [d for template, own in parts for d in template.definitions(own)]
        live = live_definitions(definitions, graph.outputs)
        draft = Schedule(replace(graph, definitions=tuple(live))).draft()
        for template, own in parts:
            template.apply(draft, own)
        return draft.schedule

    def _parts(self, fusion: str) -> list[Declare]:
        return [template.declare for template in self._arrangement(fusion).templates]

    def _arrangement(self, fusion: str) -> "_Arrangement":
        if fusion not in self._arrangements:
            family = _FAMILIES[self._target.family]
            grouping = grouped(self._graph, Fusion(fusion), family.suits_chain)
            templates = [
                family.template_for(group, grouping.graph, self._target)
                if any(buffer.size for buffer in group.root.outputs)
                else EmptyTemplate(group.root)
                for group in grouping.groups
            ]
            self._arrangements[fusion] = _Arrangement(grouping, templates)
        return self._arrangements[fusion]


class _Arrangement(NamedTuple):
    grouping: Grouping
    templates: list[Template]  # one for each group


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
    sides = Signature.of(graph)
    return [[(each.dtype, each.shape, each.const) for each in side] for side in sides]


USER_TEMPLATES: dict[tuple[object, str], UserTemplate] = {}


def template(
    operator: Callable[..., object], target: str = "cpu"
) -> Callable[[UserTemplate], UserTemplate]:
    """Register `function(schedule, knobs) -> schedule` for tasks that are one call of it."""

    def register(function: UserTemplate) -> UserTemplate:
        USER_TEMPLATES[operator, as_target(target).family] = function
        return function

    return register
