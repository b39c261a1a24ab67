"""The verifier refuses each kind of broken loop tree, and runs only in the tests."""

import subprocess
import sys

import pytest

import tunewright as tw
from tunewright.compiler import lowering
from tunewright.compiler.ir import affine, build, loops
from tunewright.compiler.ir.dtypes import BOOL, F32, F64, I32, I64
from tunewright.compiler.ir.expr import ZERO, Buffer, Op, Var, const, lane, node
from tunewright.compiler.ir.loops import (
    Allocate,
    AllReduce,
    Assign,
    For,
    LoopKind,
    Prefetch,
    Store,
    While,
)
from tunewright.compiler.ir.reducers import SUM, reduce_over
from tunewright.compiler.ir.verify import Form, InvalidIR, Verifier

X = Buffer("x", (8,), F32)
GRID = Buffer("grid", (8, 8), F32)
Y = Buffer("y", (8,), F32)
LOCAL = Buffer("local", (8,), F32)
INDEX = Var("i", 8)
ONE = const(1, F32)
FIRST = build.load(X, [ZERO])
VECTOR = build.load(X, [lane(4)])
IS_SMALL = build.apply(Op.LT, VECTOR, ONE)


def verify(statement, form=Form.NESTED):
    Verifier({X, GRID}, {Y}).verify(statement, form)


def loop(body, kind=LoopKind.SERIAL, var=INDEX):
    return For(var, ZERO, const(8), body, kind)


def put(value, index=ZERO, buffer=Y):
    return loops.store(buffer, [index], value)


def put_vector(value):
    return put(value, lane(4))


def put_masked(mask):
    return Assign((Store(Y, (lane(4),), VECTOR, mask),))


BROKEN = [
    ("i is not bound", put(ONE, INDEX)),
    ("i is not bound", loops.block([loop(put(ONE)), put(build.load(X, [INDEX]))])),
    ("i is not bound", For(INDEX, ZERO, INDEX, put(ONE))),
    ("i is bound twice", loop(loop(put(ONE)))),
    ("local is not allocated", put(build.load(LOCAL, [ZERO]))),
    ("local is not allocated", loops.block([Allocate(LOCAL, put(ONE)), put(ONE, buffer=LOCAL)])),
    ("local is not allocated", Prefetch(LOCAL, ZERO)),
    ("local is allocated twice", Allocate(LOCAL, Allocate(LOCAL, put(ONE)))),
    ("x is an input", put(ONE, buffer=X)),
    ("grid has 1 indices, not 2", put(build.load(GRID, [ZERO]))),
    ("y has 2 indices, not 1", loops.store(Y, [ZERO, ZERO], ONE)),
    ("an index is int32", put(ONE, const(0, I32))),
    ("an index is float32", put(build.load(X, [FIRST]))),
    ("an operand is int32", put(ONE, node(Op.FLOORDIV, I64, (build.cast(FIRST, I32),), 2))),
    ("a bound is float32", For(INDEX, ZERO, ONE, put(ONE))),
    ("a bound has lanes", For(INDEX, ZERO, lane(4), put(ONE))),
    ("an offset has lanes", Prefetch(X, lane(4))),
    ("a stored value is float64", put(const(1, F64))),
    ("a load is float64", put(build.cast(node(Op.LOAD, F64, (ZERO,), X), F32))),
    ("an operand is float64", put(node(Op.ADD, F32, (FIRST, const(1, F64))))),
    ("an operand is int64", While(node(Op.LT, BOOL, (FIRST, ZERO)), put(ONE))),
    ("a comparison is float32", put(node(Op.LT, F32, (FIRST, ONE)))),
    ("a branch is float64", put_vector(node(Op.SELECT, F32, (IS_SMALL, ONE, const(1, F64))))),
    ("a bitcast changes the size", put(node(Op.BITCAST, F32, (const(1, F64),)))),
    ("a condition is float32", put(node(Op.SELECT, F32, (FIRST, ONE, FIRST)))),
    ("a condition is float32", loops.branch(FIRST, put(ONE))),
    ("a condition has lanes", While(IS_SMALL, put(ONE))),
    ("a mask is float32", put_masked(VECTOR)),
    ("a mask is int64", put_vector(node(Op.MASKED_LOAD, F32, (lane(4), lane(4)), X))),
    ("4 lanes meet 1", put(VECTOR)),
    ("2 lanes meet 4", put_masked(affine.below(lane(2), 1))),
    ("2 lanes meet 4", put_vector(node(Op.ADD, F32, (build.load(X, [lane(2)]), VECTOR)))),
    ("picks a lane that is not there", put_vector(build.shuffle([VECTOR], [0, 1, 2, 4]))),
    ("a reduction has not become loops", put(reduce_over(SUM, (FIRST,), [INDEX]))),
    ("a place is no load", AllReduce((ONE,), SUM, 32)),
]
ON_THREADS = loop(put(ONE), LoopKind.THREAD_X)
BROKEN_PROMISES = [
    ("grid has 2 indices, not 1", Form.FLAT, put(build.load(GRID, [ZERO, ZERO]))),
    ("a call of exp is left", Form.NO_CALLS, put(build.call("exp", FIRST))),
    ("a loop is still vector", Form.EXPANDED, loop(put(ONE), LoopKind.VECTOR)),
    ("a loop is still unrolled", Form.EXPANDED, loop(put(ONE), LoopKind.UNROLLED)),
    ("a condition has lanes", Form.EXPANDED, loops.branch(IS_SMALL, put_vector(ONE))),
    ("threadIdx.x is not outermost", Form.MAPPED, loop(ON_THREADS, var=Var("j", 8))),
    ("a reduction across threads is left", Form.MAPPED, AllReduce((FIRST,), SUM, 32)),
]


@pytest.mark.parametrize(("problem", "statement"), BROKEN, ids=[case[0] for case in BROKEN])
def test_a_broken_tree_is_refused(problem, statement):
    with pytest.raises(InvalidIR, match=problem):
        verify(statement)


@pytest.mark.parametrize(
    ("problem", "form", "statement"), BROKEN_PROMISES, ids=[case[0] for case in BROKEN_PROMISES]
)
def test_a_tree_that_was_sound_is_refused_once_a_pass_has_promised_more(problem, form, statement):
    verifier = Verifier({X, GRID}, {Y})
    verifier.verify(statement)
    with pytest.raises(InvalidIR, match=problem):
        verifier.verify(statement, form)


def test_sibling_loops_may_share_a_variable_and_a_scalar_fills_any_lanes():
    fill = loop(put(ONE, INDEX, LOCAL))
    drain = loop(put(build.load(LOCAL, [INDEX]), INDEX))
    tree = Allocate(LOCAL, loops.block([fill, drain, put_vector(ONE), put_masked(IS_SMALL)]))
    verify(tree, Form.FLAT | Form.NO_CALLS | Form.EXPANDED | Form.MAPPED)


def test_lowering_in_the_tests_names_the_pass_and_the_statement_at_fault(monkeypatch):
    monkeypatch.setattr(lowering, "peel_loops", lambda outermost: outermost.body)
    with pytest.raises(InvalidIR, match="i0 is not bound") as caught:
        lowering.lower(tw.Task.parse("negative(f32[8])").schedule())
    assert caught.value.__notes__ == ["in: negative[i0] = neg(x[i0])", "after: peel_loops"]


def test_nothing_is_verified_outside_the_tests():
    program = (
        "import tunewright as tw; from tunewright.compiler import lowering;"
        "del lowering.Verifier; tw.build('negative(f32[8])')"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
