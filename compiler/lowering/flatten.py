"""Each access gets one offset in place of an index per axis.

x[i, j + 1]   ->   x[i * 8 + j + 1]

Needs an index per axis, and so the buffers' final shapes. Leaves one offset in each load and store.
"""

from dataclasses import replace

from tunewright.compiler.ir import affine, build, loops
from tunewright.compiler.ir.expr import Buffer, Expr
from tunewright.compiler.ir.loops import Stmt, Store


def flatten_accesses(statement: Stmt) -> Stmt:
    statement = loops.map_expressions(statement, build.load_rewriter(_flat_load))
    return loops.map_stores(statement, _flat_store)


def _flat_load(buffer: Buffer, indices: tuple[Expr, ...]) -> Expr:
    return build.load(buffer, [affine.flatten(indices, buffer.shape)])


def _flat_store(store: Store) -> Store:
    return replace(store, indices=(affine.flatten(store.indices, store.buffer.shape),))
