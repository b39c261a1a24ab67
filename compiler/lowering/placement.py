"""Where each stage runs, and which region of its tensor it computes there."""

from collections.abc import Iterable, Mapping, Sequence

from tunewright.compiler.analysis.regions import Reader, Span, region_read
from tunewright.compiler.graph.definitions import unused_name
from tunewright.compiler.ir import affine, build
from tunewright.compiler.ir.expr import ZERO, Expr, Var, loads
from tunewright.compiler.ir.loops import THREADS
from tunewright.compiler.schedule.nesting import enclosing_sites
from tunewright.compiler.schedule.stage import Loop, Stage


class Placement:
    """A stage whose region is known, and with it the extents of its loops."""

    def __init__(self, stage: Stage, region: Sequence[Span], outer: Sequence[Var]) -> None:
        definition = stage.definition
        self.stage = stage
        self.region = region
        self.outer = outer  # the loops that enter it again and again, outermost first
        self.shape = tuple(span.extent for span in region)
        extents = stage.extents(self.shape)
        taken = {var.name for var in outer}
        self.variables = {  # by the name of their loop; one of a single iteration has none
            loop.name: Var(unused_name(loop.name, taken), extents[loop.name])
            for loop in stage.loops
            if extents[loop.name] != 1
        }
        values, tail_guards = stage.resolve(
            extents, {loop.name: self.variables.get(loop.name, ZERO) for loop in stage.loops}
        )
        self.indices = [values[axis.name] for axis in definition.axes]  # within the region
        self.position = {axis: values[axis.name] for axis in definition.reduce_axes}
        for axis, span, index in zip(definition.axes, region, self.indices):
            self.position[axis] = affine.linear([(span.start, 1), (index, 1)])
        self.guards = [*tail_guards, *self._edge_guards()]
        self.at_position = build.substituter(self.position)
        self.loads = loads(*map(self.at_position, definition.loads))

    def variables_of(self, loops: Iterable[Loop]) -> list[Var]:
        return [self.variables[loop.name] for loop in loops if loop.name in self.variables]

    def loops_down_to(self, loop: str) -> tuple[Loop, ...]:
        return self.stage.loops[: self.stage.position(loop) + 1]

    def _edge_guards(self) -> list[Expr]:
        """A region may hang over either end of its tensor."""
        guards = []
        for axis, span in zip(self.stage.definition.axes, self.region):
            earliest, latest = span.start.range
            if earliest < 0:
                guards.append(build.negate(affine.below(self.position[axis], 0)))
            if latest + span.extent > axis.extent:
                guards.append(affine.below(self.position[axis], axis.extent))
        return guards


def place_stages(stages: Mapping[str, Stage]) -> list[Placement]:
    """In the stages' order."""
    placed: dict[str, Placement] = {}
    for stage in reversed(list(stages.values())):  # readers decide what a producer makes
        outer = _outer_variables(stage, stages, placed)
        if stage.site:
            (buffer,) = stage.definition.outputs
            readers = [
                Reader(other.stage.definition, other.position)
                for other in placed.values()
                if buffer in other.stage.definition.reads
            ]
            region = region_read(buffer, readers, frozenset(outer))
        else:
            region = [Span(ZERO, axis.extent) for axis in stage.definition.axes]
        placed[stage.name] = Placement(stage, region, outer)
    return [placed[name] for name in stages]


def _outer_variables(
    stage: Stage, stages: Mapping[str, Stage], placed: Mapping[str, Placement]
) -> list[Var]:
    outer: list[Var] = []
    for site in enclosing_sites(stages, stage):
        host = placed[site.stage]
        around = list(host.loops_down_to(site.loop))
        if stage.is_cooperative:  # it computes at once what all the threads of a block read
            around = [loop for loop in around if loop.kind not in THREADS]
        outer = host.variables_of(around) + outer
    return outer
