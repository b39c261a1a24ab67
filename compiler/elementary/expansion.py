"""The lowering pass that writes elementary functions out."""

from collections.abc import Callable
from functools import cache

from tunewright.compiler.elementary import exponentials, logarithms, trigonometry
from tunewright.compiler.elementary.floats import fma, fraction_bits, operation, rarely
from tunewright.compiler.ir import build, loops
from tunewright.compiler.ir.dtypes import F16, F32, DType
from tunewright.compiler.ir.expr import Buffer, Expr, Op
from tunewright.compiler.ir.loops import Stmt
from tunewright.compiler.language.tensor import Scalar, where


def expand_functions(statement: Stmt) -> Stmt:
    return loops.map_expressions(statement, build.rewriter(_expanded, lambda expr: bool(expr.args)))


def _expanded(expr: Expr) -> Expr:
    if expr.op is not Op.CALL and (expr.op is not Op.REM or expr.dtype.kind != "f"):
        return expr
    dtype = F32 if expr.dtype == F16 else expr.dtype
    name = expr.function if expr.op is Op.CALL else "fmod"
    if name == "exp" and _is_never_positive(expr.args[0]):
        name = "exp_of_negative"
    holes, pattern = _pattern(name, dtype, len(expr.args))
    filled = build.replace(
        pattern, {hole: build.cast(x, dtype) for hole, x in zip(holes, expr.args)}
    )
    return build.cast(filled, expr.dtype)


def _is_never_positive(expr: Expr) -> bool:
    return expr.op is Op.MIN and any(x.op is Op.CONST and x.value <= 0 for x in expr.args)


@cache
def _pattern(name: str, dtype: DType, count: int) -> tuple[list[Expr], Expr]:
    holes = [build.load(Buffer("operand", (), dtype), ()) for _ in range(count)]
    return holes, _FUNCTIONS[name](*map(Scalar, holes)).expr


def _fmod(a: Scalar, b: Scalar) -> Scalar:
    """One multiply-add is exact while the quotient is an exact integer, or one too large."""
    dividend, divisor = abs(a), abs(b)
    quotient = operation(Op.TRUNC, dividend / divisor)
    rest = fma(-quotient, divisor, dividend)
    quick = operation(Op.COPYSIGN, where(rest < 0, rest + divisor, rest), a)
    is_hard = (quotient > 2.0 ** fraction_bits(a)) | (rest != rest)
    return rarely(is_hard, operation(Op.REM, a, b), quick)


_FUNCTIONS: dict[str, Callable[..., Scalar]] = {
    "atan2": trigonometry.atan2,
    "cos": trigonometry.cos,
    "erf": exponentials.erf,
    "exp": exponentials.exp,
    "exp_of_negative": exponentials.exp_of_negative,
    "fmod": _fmod,
    "log": logarithms.log,
    "pow": logarithms.power,
    "sigmoid": exponentials.sigmoid,
    "sin": trigonometry.sin,
    "tanh": exponentials.tanh,
}
