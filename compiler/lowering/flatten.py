"""Each access gets one offset in place of an index per axis."""

from dataclasses import replace

from tunewright.compiler.ir import affine, build, loops
from tunewright.compiler.ir.expr import Buffer, Expr
from tunewright.compiler.ir.loops import Stmt


def flatten_accesses(statement: Stmt) -> Stmt:
    def offset(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Expr]:
        return (affine.flatten(indices, buffer.shape),)

    flat_loads = build.load_rewriter(lambda buffer, at: build.load(buffer, offset(buffer, at)))
    return loops.map_stores(
        loops.map_expressions(statement, flat_loads),
        lambda store: replace(store, indices=offset(store.buffer, store.indices)),
    )
