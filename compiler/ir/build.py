"""Constructors that simplify, and rewriting on top of them.

No rule here changes a value: floats keep their rounding, their signed zeros and their NaNs.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tunewright.compiler.ir import affine, meaning
from tunewright.compiler.ir.dtypes import BOOL, I64, DType
from tunewright.compiler.ir.expr import (
    FALSE,
    LAZY,
    RARE,
    TRUE,
    Buffer,
    Expr,
    Op,
    Var,
    certain_loads,
    const,
    loads,
    node,
    walk,
)
from tunewright.compiler.ir.recursion import SHALLOW, recursive

_COMPARISONS = frozenset({Op.LT, Op.LE, Op.EQ, Op.NE})
_ON_BOOLEANS = {Op.ADD: Op.OR, Op.MAX: Op.OR, Op.MUL: Op.AND, Op.MIN: Op.AND}


def make(op: Op, dtype: DType, args: tuple[Expr, ...], attr: Any = None) -> Expr:
    """The simplest known form of a node."""
    if op is Op.LOAD:
        return node(op, dtype, args, attr)
    if op in meaning.FOLDABLE and args[0].op is Op.CONST and all(x.op is Op.CONST for x in args):
        operands = (np.array(arg.value, arg.dtype) for arg in args)
        value = meaning.compute(op, dtype, attr, *operands).item()
        if value == value or op is not Op.BITCAST:  # a constant cannot hold a NaN's payload
            return const(value, dtype)
    if op in _ON_BOOLEANS and dtype == BOOL:
        op = _ON_BOOLEANS[op]
    rule = _RULES.get(op)
    return (rule and rule(dtype, attr, *args)) or node(op, dtype, args, attr)


def apply(op: Op, *args: Expr) -> Expr:
    """An operation whose operands all have one dtype."""
    return make(op, BOOL if op in _COMPARISONS else args[0].dtype, args)


def call(function: str, *args: Expr) -> Expr:
    return node(Op.CALL, args[0].dtype, args, function)


def load(buffer: Buffer, indices: Iterable[Expr]) -> Expr:
    return node(Op.LOAD, buffer.dtype, tuple(indices), buffer)


def cast(value: Expr, dtype: DType) -> Expr:
    return make(Op.CAST, dtype, (value,))


def bitcast(value: Expr, dtype: DType) -> Expr:
    return make(Op.BITCAST, dtype, (value,))


def select(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    doubtful = loads(*(branch for branch in (then, otherwise) if not branch.is_safe))
    guarded = {e for e in doubtful if not e.buffer.holds(e.args)}
    is_lazy = guarded and not guarded.issubset(certain_loads(condition))
    return make(Op.SELECT, then.dtype, (condition, then, otherwise), LAZY if is_lazy else None)


def rarely(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    """A `select` that skips `then` unless some lane takes it. The condition guards no read."""
    return make(Op.SELECT, then.dtype, (condition, then, otherwise), RARE)


def shuffle(vectors: Sequence[Expr], picks: Iterable[int]) -> Expr:
    """Lanes picked from one vector, or from two of equal length laid end to end."""
    return make(Op.SHUFFLE, vectors[0].dtype, tuple(vectors), tuple(picks))


def all_of(conditions: Iterable[Expr]) -> Expr:
    open_ones = [condition for condition in conditions if condition is not TRUE]
    return reduce(lambda a, b: apply(Op.AND, a, b), open_ones) if open_ones else TRUE


def negate(condition: Expr) -> Expr:
    return apply(Op.XOR, condition, TRUE)


def conjuncts(condition: Expr) -> list[Expr]:
    parts = walk(condition, into=lambda part: part.op is Op.AND)
    return [part for part in parts if part.op is not Op.AND and part is not TRUE]


def rebuild(expr: Expr, args: tuple[Expr, ...]) -> Expr:
    return expr if args == expr.args else make(expr.op, expr.dtype, args, expr.attribute)


def rewriter(
    change: Callable[[Expr], Expr], matters: Callable[[Expr], bool] = lambda _: True
) -> Callable[[Expr], Expr]:
    """A function that applies `change` bottom-up, skipping subtrees that do not matter."""
    done: dict[Expr, Expr] = {}

    def visit(expr: Expr) -> Expr:
        if expr not in done:
            if not matters(expr):
                return expr
            done[expr] = change(rebuild(expr, tuple(map(visit, expr.args))))
        return done[expr]

    return lambda root: visit(root) if root.depth <= SHALLOW else recursive(visit)(root)


def replace(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    """Swap whole subexpressions, all at once."""
    return replacer(replacements)(root)


def replacer(replacements: Mapping[Expr, Expr]) -> Callable[[Expr], Expr]:
    done = dict(replacements)
    return lambda root: _swapped(root, done, lambda expr: not expr.args)


def substitute(root: Expr, values: Mapping[Var, Expr]) -> Expr:
    """Give free variables new values, all at once."""
    return substituter(values)(root)


def substituter(values: Mapping[Var, Expr]) -> Callable[[Expr], Expr]:
    done: dict[Expr, Expr] = dict(values.items())
    changed = frozenset(values)
    return lambda root: _swapped(root, done, lambda expr: expr.variables.isdisjoint(changed))


def load_rewriter(
    change: Callable[[Buffer, tuple[Expr, ...]], Expr | None],
) -> Callable[[Expr], Expr]:
    """A function that swaps each load for `change(buffer, indices)`, unless that is None."""
    return rewriter(
        lambda expr: (expr.op is Op.LOAD and change(expr.buffer, expr.args)) or expr,
        lambda expr: bool(expr.buffers),
    )


def _swap(expr: Expr, done: dict[Expr, Expr], untouched: Callable[[Expr], bool]) -> Expr:
    found = done.get(expr)
    if found is None:
        if untouched(expr):
            return expr
        if expr.op is Op.SELECT and (test := _swap(expr.args[0], done, untouched)) in (TRUE, FALSE):
            found = _swap(expr.args[1 if test is TRUE else 2], done, untouched)
        else:
            found = rebuild(expr, tuple([_swap(arg, done, untouched) for arg in expr.args]))
        done[expr] = found
    return found


_swapped = recursive(_swap)


def _is(expr: Expr, value: int) -> bool:
    return expr.op is Op.CONST and expr.dtype.kind != "f" and expr.value == value


def _add(dtype: DType, _: None, a: Expr, b: Expr) -> Expr | None:
    if dtype == I64:
        return affine.linear([(a, 1), (b, 1)])
    return a if _is(b, 0) else b if _is(a, 0) else None


def _multiply(dtype: DType, _: None, a: Expr, b: Expr) -> Expr | None:
    if dtype == I64 and Op.CONST in (a.op, b.op):
        return affine.linear([(a, b.integer) if b.op is Op.CONST else (b, a.integer)])
    return None


def _ordered(a: Expr, b: Expr) -> bool:
    """Whether `a <= b` is certain."""
    if a.dtype.kind == "f":
        return False
    if a.range[1] <= b.range[0]:
        return True
    return _are_indices(a, b) and affine.difference(a, b).range[1] <= 0


def _are_indices(a: Expr, b: Expr) -> bool:
    return a.dtype == I64 and affine.is_bounded(a) and affine.is_bounded(b)


def _less(a: Expr, b: Expr, or_equal: bool) -> Expr | None:
    if _are_indices(a, b):
        return affine.below(affine.difference(a, b), int(or_equal))
    if a.dtype.kind == "f":
        return None
    if a.range[1] < b.range[0] + or_equal:
        return TRUE
    return FALSE if a.range[0] >= b.range[1] + or_equal else None


def _equality(a: Expr, b: Expr, same: Expr, different: Expr) -> Expr | None:
    if a.dtype.kind == "f":
        return None
    if a is b or a.range[0] == a.range[1] == b.range[0] == b.range[1]:
        return same
    return different if a.range[1] < b.range[0] or b.range[1] < a.range[0] else None


def _logical(a: Expr, b: Expr, neutral: Expr, absorbing: Expr) -> Expr | None:
    if absorbing in (a, b):
        return absorbing
    return b if a is neutral else a if b in (neutral, a) else None


def _exclusive_or(_: DType, __: None, a: Expr, b: Expr) -> Expr | None:
    if b is not TRUE:
        return None
    if limit := affine.as_limit(a):
        return affine.below(affine.linear([(limit[0], -1)]), 1 - limit[1])
    return a.args[0] if a.op is Op.XOR and a.args[1] is TRUE else None


def _cast(dtype: DType, _: None, value: Expr) -> Expr | None:
    if value.dtype == dtype:
        return value
    if dtype == BOOL:
        return apply(Op.NE, value, const(0, value.dtype))
    return None


def _select(_: DType, __: str | None, condition: Expr, a: Expr, b: Expr) -> Expr | None:
    return a if condition is TRUE or a is b else b if condition is FALSE else None


def _shuffle(_: DType, picks: tuple[int, ...], first: Expr, *rest: Expr) -> Expr | None:
    unchanged = picks == tuple(range(first.lanes)) or (first.lanes == 1 and not rest)
    return first if unchanged else None


_RULES: dict[Op, Callable[..., Expr | None]] = {
    Op.AFFINE: lambda _, attr, *atoms: affine.linear(zip(atoms, attr[0]), attr[1]),
    Op.FLOORDIV: lambda _, divisor, a: affine.floordiv(a, divisor),
    Op.MOD: lambda _, divisor, a: affine.mod(a, divisor),
    Op.ADD: _add,
    Op.SUB: lambda dtype, _, a, b: affine.difference(a, b) if dtype == I64 else None,
    Op.NEG: lambda dtype, _, a: affine.linear([(a, -1)]) if dtype == I64 else None,
    Op.MUL: _multiply,
    Op.MIN: lambda _, __, a, b: a if _ordered(a, b) else b if _ordered(b, a) else None,
    Op.MAX: lambda _, __, a, b: b if _ordered(a, b) else a if _ordered(b, a) else None,
    Op.LT: lambda _, __, a, b: _less(a, b, or_equal=False),
    Op.LE: lambda _, __, a, b: _less(a, b, or_equal=True),
    Op.EQ: lambda _, __, a, b: _equality(a, b, TRUE, FALSE),
    Op.NE: lambda _, __, a, b: _equality(a, b, FALSE, TRUE),
    Op.AND: lambda _, __, a, b: _logical(a, b, TRUE, FALSE),
    Op.OR: lambda _, __, a, b: _logical(a, b, FALSE, TRUE),
    Op.XOR: _exclusive_or,
    Op.CAST: _cast,
    Op.BITCAST: lambda dtype, _, a: a if a.dtype == dtype else None,
    Op.SELECT: _select,
    Op.SHUFFLE: _shuffle,
}
