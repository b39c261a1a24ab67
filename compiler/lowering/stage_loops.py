"""The loops of one stage, with the guards that keep them inside its tensor."""

from collections.abc import Callable, Sequence, Set

from tunewright.compiler.ir import affine, build, loops
from tunewright.compiler.ir.expr import ZERO, Buffer, Expr, Var, const
from tunewright.compiler.ir.loops import THREADS, For, Stmt
from tunewright.compiler.lowering.placement import Placement
from tunewright.compiler.lowering.prefetch import prefetches_by_loop
from tunewright.compiler.schedule.stage import Loop, Site


class StageLoops:
    """`with_guests` puts the stages that are computed at a site before a statement."""

    def __init__(self, placement: Placement, with_guests: Callable[[Site, Stmt], Stmt]) -> None:
        self.placement = placement
        self.stage = stage = placement.stage
        self.storage = stage.definition.outputs[0]
        if stage.site:
            self.storage = Buffer(self.storage.name, placement.shape, self.storage.dtype)
        # The reduction loop on GPU threads, if any. Its accumulators have to be inside it.
        self.reducing_threads = placement.variables_of(
            loop for loop in stage.loops if loop.reduces and loop.kind in THREADS
        )
        self._prefetches = prefetches_by_loop(placement)
        self._with_guests = with_guests

    def load(self, indices: Sequence[Expr]) -> Expr:
        """Of the element that has these indices in the whole tensor."""
        starts = [span.start for span in self.placement.region]
        return build.load(self.storage, map(affine.difference, indices, starts))

    def store(self, value: Expr) -> Stmt:
        """Of this iteration's element. The value is in terms of the definition's axes."""
        return loops.store(self.storage, self.placement.indices, self.placement.at_position(value))

    def wrap(self, around: Sequence[Loop], body: Stmt, guards: Sequence[Expr]) -> Stmt:
        """The body in some of the loops, each of which tests what it can of the guards."""
        for loop in reversed(around):
            body = self._in_loop(loop, body, guards)
        return body

    def wrap_with_guests(self, around: Sequence[Loop], body: Stmt, guards: Sequence[Expr]) -> Stmt:
        """Likewise, for the copy of the loops that does the work and so needs the producers."""
        for loop in reversed(around):
            body = loops.block([*self._prefetches.get(loop.name, ()), body])
            body = self._with_guests(Site(self.stage.name, loop.name), body)
            body = self._in_loop(loop, body, guards)
        return body

    def _in_loop(self, loop: Loop, body: Stmt, guards: Sequence[Expr]) -> Stmt:
        placement = self.placement
        var = placement.variables.get(loop.name)
        if not var:
            return body
        bound = {*placement.outer, *placement.variables_of(placement.loops_down_to(loop.name))}
        tests = [_relaxed(guard, bound) for guard in guards if var in guard.variables]
        body = loops.branch(build.all_of(tests), body)
        if var in self.reducing_threads:
            return body
        return For(var, ZERO, const(var.extent), body, loop.kind, loop.threads)


def _relaxed(guard: Expr, bound: Set[Var]) -> Expr:
    """What the guard demands of the bound variables, whatever the others are."""
    if guard.variables <= bound:
        return guard
    left, limit = guard.args
    inner, outer = affine.partition(left, lambda atom: not atom.variables <= bound)
    return affine.below(outer, limit.integer - inner.range[0])
