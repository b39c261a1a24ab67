"""What needs loops or wide integers. Each is a function of float64 in the .ll file of its name."""

from functools import cache
from importlib.resources import files
from string import Template

from tunewright.compiler.elementary.series import scaled_pi
from tunewright.compiler.ir.dtypes import F64
from tunewright.compiler.ir.expr import Expr
from tunewright.compiler.llvm.conversions import convert
from tunewright.compiler.llvm.text import Function, Value

# As reduced_angle.ll takes its constants.
_WORD_BITS = 64
_INVERSE_PI_BITS = 21 * _WORD_BITS
_PI_FRACTION_BITS = 62


def call_for_each_lane(code: Function, expr: Expr, name: str, *operands: Value) -> Value:
    code.module.add(_definition(name))
    wide = [convert(code, operand, expr.dtype, F64, expr.lanes) for operand in operands]
    results = []
    for lane in range(expr.lanes):
        arguments = [code.lane(operand, lane) for operand in wide]
        results.append(code.call("double", name, *arguments, declare=False))
    return convert(code, code.vector(results), F64, expr.dtype, expr.lanes)


@cache
def _definition(name: str) -> str:
    text = Template(files(__package__).joinpath(f"{name}.ll").read_text())
    inverse_pi = (1 << 2 * _INVERSE_PI_BITS) // scaled_pi(_INVERSE_PI_BITS)
    shifts = range(_INVERSE_PI_BITS, 0, -_WORD_BITS)
    words = ", ".join(f"i64 {(inverse_pi >> shift) % 2**_WORD_BITS}" for shift in shifts)
    return text.substitute(inverse_pi=words, pi=scaled_pi(_PI_FRACTION_BITS))
