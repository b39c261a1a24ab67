"""Each operation in LLVM's instructions, with a defined result where LLVM's has none."""

from collections.abc import Callable
from functools import cache
from importlib.resources import files
from string import Template

from tunewright.compiler.elementary.series import scaled_pi
from tunewright.compiler.ir.dtypes import BOOL, F16, F32, F64, I32, I64, DType
from tunewright.compiler.ir.expr import Expr, Op
from tunewright.compiler.llvm.text import Function, Value, constant, suffix_of, type_of

_INSTRUCTIONS = {  # for floats, signed integers, and the rest
    Op.ADD: ("fadd", "add", "add"),
    Op.SUB: ("fsub", "sub", "sub"),
    Op.MUL: ("fmul", "mul", "mul"),
    Op.AND: ("", "and", "and"),
    Op.OR: ("", "or", "or"),
    Op.XOR: ("", "xor", "xor"),
}
_COMPARISONS = {
    Op.LT: ("fcmp olt", "icmp slt", "icmp ult"),
    Op.LE: ("fcmp ole", "icmp sle", "icmp ule"),
    Op.EQ: ("fcmp oeq", "icmp eq", "icmp eq"),
    Op.NE: ("fcmp une", "icmp ne", "icmp ne"),
}
_INTRINSICS = {
    Op.FMA: ("fma", "", ""),
    Op.ABS: ("fabs", "", ""),
    Op.SQRT: ("sqrt", "", ""),
    Op.FLOOR: ("floor", "", ""),
    Op.CEIL: ("ceil", "", ""),
    Op.TRUNC: ("trunc", "", ""),
    Op.ROUND: ("roundeven", "", ""),
    Op.COPYSIGN: ("copysign", "", ""),
    Op.MIN: ("", "smin", "umin"),
    Op.MAX: ("", "smax", "umax"),
}
_INVERSE_PI_BITS = 21 * 64
_COLUMNS = {"f": 0, "i": 1, "u": 2, "b": 2}


def operate(code: Function, expr: Expr, operands: list[Value]) -> Value:
    """The operands already have the expression's number of lanes."""
    dtype = expr.args[0].dtype
    column = _COLUMNS[dtype.kind]
    if expr.op in _INSTRUCTIONS:
        return code.binary(_INSTRUCTIONS[expr.op][column], *operands)
    if expr.op in _COMPARISONS:
        return code.compare(_COMPARISONS[expr.op][column], *operands)
    if expr.op in _INTRINSICS and (name := _INTRINSICS[expr.op][column]):
        return code.call(operands[0].type, f"llvm.{name}.{suffix_of(dtype, expr.lanes)}", *operands)
    return _SPECIAL[expr.op](code, expr, *operands)


def convert(code: Function, value: Value, source: DType, target: DType, lanes: int) -> Value:
    type = type_of(target, lanes)
    if source == F64 and target == F16:
        return convert(code, _rounded_to_odd(code, value, lanes), F32, F16, lanes)
    if F16 in (source, target) and F32 not in (source, target):
        return convert(code, convert(code, value, source, F32, lanes), F32, target, lanes)
    widens = target.itemsize > source.itemsize or source == BOOL
    if source.kind == "f" and target.kind == "f":
        return code.convert("fpext" if widens else "fptrunc", value, type)
    if source.kind == "f":
        name = f"llvm.fpto{'s' if target.kind == 'i' else 'u'}i.sat"
        return code.call(
            type, f"{name}.{suffix_of(target, lanes)}.{suffix_of(source, lanes)}", value
        )
    if target.kind == "f":
        return code.convert("sitofp" if source.kind == "i" else "uitofp", value, type)
    return code.convert(
        "trunc" if not widens else "sext" if source.kind == "i" else "zext", value, type
    )


def _rounded_to_odd(code: Function, value: Value, lanes: int) -> Value:
    """float64 as a float32 that can be rounded again with no second error."""
    near = code.convert("fptrunc", value, type_of(F32, lanes))
    sizes = [
        code.call(value.type, f"llvm.fabs.{suffix_of(F64, lanes)}", x)
        for x in (code.convert("fpext", near, value.type), value)
    ]
    bits = code.convert("bitcast", near, type_of(I32, lanes))
    overshot, inexact = (
        code.convert("zext", code.compare(test, *sizes), bits.type)
        for test in ("fcmp ogt", "fcmp one")
    )
    odd = code.binary("or", code.binary("sub", bits, overshot), inexact)
    return code.convert("bitcast", odd, near.type)


def _cast(code: Function, expr: Expr, value: Value) -> Value:
    return convert(code, value, expr.args[0].dtype, expr.dtype, expr.lanes)


def _bitcast(code: Function, expr: Expr, value: Value) -> Value:
    if expr.dtype == BOOL:
        return code.compare("icmp ne", value, Value(value.type, "zeroinitializer"))
    instruction = "zext" if expr.args[0].dtype == BOOL else "bitcast"
    return code.convert(instruction, value, type_of(expr.dtype, expr.lanes))


def _negate(code: Function, expr: Expr, value: Value) -> Value:
    if expr.dtype.kind == "f":
        return code.let(value.type, f"fneg {value}")
    return code.binary("sub", constant(0, expr.dtype, expr.lanes), value)


def _absolute(code: Function, expr: Expr, value: Value) -> Value:
    name = f"llvm.abs.{suffix_of(expr.dtype, expr.lanes)}"
    return code.call(value.type, name, value, constant(False, BOOL))


def _extreme(code: Function, expr: Expr, a: Value, b: Value) -> Value:
    """One compare and select, as x86 has, keeps the NaNs of one side; the other needs a test."""
    rival = expr.args[1]
    if expr.args[0].op is Op.CONST:
        a, b, rival = b, a, expr.args[0]
    better = code.select(code.compare("fcmp ogt" if expr.op is Op.MAX else "fcmp olt", b, a), b, a)
    if rival.op is Op.CONST and rival.value == rival.value:
        return better
    return code.select(code.compare("fcmp uno", b, b), b, better)


def _shift(code: Function, expr: Expr, value: Value, count: Value) -> Value:
    dtype, lanes, bits = expr.dtype, expr.lanes, 8 * expr.dtype.itemsize
    instruction = "shl" if expr.op is Op.SHL else "ashr" if dtype.kind == "i" else "lshr"
    if expr.args[1].range[0] >= 0 and expr.args[1].range[1] < bits:
        return code.binary(instruction, value, count)
    fits = code.compare("icmp ult", count, constant(bits, dtype, lanes))
    if instruction == "ashr":
        return code.binary(
            "ashr", value, code.select(fits, count, constant(bits - 1, dtype, lanes))
        )
    return code.select(fits, code.binary(instruction, value, count), constant(0, dtype, lanes))


def _divide(code: Function, expr: Expr, a: Value, b: Value) -> Value:
    dtype, lanes, divisor = expr.dtype, expr.lanes, expr.args[1]
    if dtype.kind == "f":
        return (
            code.binary("fdiv", a, b) if expr.op is Op.DIV else _exact_remainder(code, expr, a, b)
        )
    zero, one = constant(0, dtype, lanes), constant(1, dtype, lanes)
    instruction = ("s" if dtype.kind == "i" else "u") + ("div" if expr.op is Op.DIV else "rem")
    if divisor.op is Op.CONST and divisor.value not in (0, -1):
        return code.binary(instruction, a, b)
    # Dividing by 0 or -1 may trap. The quotient is then a * b, and the remainder that of 1.
    traps = code.compare("icmp eq", b, zero)
    if dtype.kind == "i":
        traps = code.binary("or", traps, code.compare("icmp eq", b, constant(-1, dtype, lanes)))
    safe = code.select(traps, one, b)
    if lanes == 1 or dtype.itemsize == 8:
        result = code.binary(instruction, a, safe)
    else:  # no vector unit divides integers, but a float twice as wide gives the exact quotient
        wide = F64 if dtype.itemsize == 4 else F32
        ratio = code.binary("fdiv", *(convert(code, x, dtype, wide, lanes) for x in (a, safe)))
        result = code.convert("fptosi" if dtype.kind == "i" else "fptoui", ratio, a.type)
        if expr.op is Op.REM:
            result = code.binary("sub", a, code.binary("mul", result, safe))
    return result if expr.op is Op.REM else code.select(traps, code.binary("mul", a, b), result)


def _exact_remainder(code: Function, expr: Expr, a: Value, b: Value) -> Value:
    return _lane_by_lane(code, expr, "exact_remainder", a, b)


def _call(code: Function, expr: Expr, *operands: Value) -> Value:
    return _lane_by_lane(code, expr, expr.function, *operands)


def _lane_by_lane(code: Function, expr: Expr, helper: str, *operands: Value) -> Value:
    """A slow path that needs loops or wide integers, written by hand for float64."""
    code.module.add(_helper(helper))
    wide = [convert(code, x, expr.dtype, F64, expr.lanes) for x in operands]
    results = [
        code.call("double", helper, *(code.lane(x, n) for x in wide), declare=False)
        for n in range(expr.lanes)
    ]
    return convert(code, code.gathered(results), F64, expr.dtype, expr.lanes)


@cache
def _helper(name: str) -> str:
    text = Template(files(__package__).joinpath(f"{name}.ll").read_text())
    bits = (1 << 2 * _INVERSE_PI_BITS) // scaled_pi(_INVERSE_PI_BITS)
    words = [bits >> shift & (2**64 - 1) for shift in range(_INVERSE_PI_BITS, 0, -64)]
    return text.substitute(inverse_pi=", ".join(f"i64 {word}" for word in words), pi=scaled_pi(62))


def _lowest_bit(code: Function, expr: Expr, value: Value) -> Value:
    name = f"llvm.cttz.{suffix_of(expr.dtype, expr.lanes)}"
    return code.call(value.type, name, value, constant(False, BOOL))


def _lane_bits(code: Function, expr: Expr, flags: Value) -> Value:
    return code.convert("zext", code.convert("bitcast", flags, f"i{expr.args[0].lanes}"), "i64")


def _dot(code: Function, expr: Expr, a: Value, b: Value) -> Value:
    def part(word: Value, shift: int) -> Value:
        top = code.binary("shl", word, constant(shift, I32, expr.lanes))
        return code.binary("ashr", top, constant(32 - expr.bits, I32, expr.lanes))

    total = constant(0, I32, expr.lanes)
    for shift in range(0, 32, expr.bits):
        total = code.binary("add", total, code.binary("mul", part(a, shift), part(b, shift)))
    return total


def divide_index(code: Function, expr: Expr, value: Value, dtype: DType = I64) -> Value:
    """FLOORDIV or MOD, in a dtype that holds the operand."""
    divisor = constant(expr.divisor, dtype, expr.lanes)
    if expr.args[0].range[0] >= 0:
        return code.binary("udiv" if expr.op is Op.FLOORDIV else "urem", value, divisor)
    remainder = code.binary("srem", value, divisor)
    borrow = code.binary("ashr", remainder, constant(8 * dtype.itemsize - 1, dtype, expr.lanes))
    if expr.op is Op.FLOORDIV:
        return code.binary("add", code.binary("sdiv", value, divisor), borrow)
    return code.binary("add", remainder, code.binary("and", borrow, divisor))


_SPECIAL: dict[Op, Callable[..., Value]] = {
    Op.CAST: _cast,
    Op.BITCAST: _bitcast,
    Op.NEG: _negate,
    Op.ABS: _absolute,
    Op.MIN: _extreme,
    Op.MAX: _extreme,
    Op.SHL: _shift,
    Op.SHR: _shift,
    Op.DIV: _divide,
    Op.REM: _divide,
    Op.DOT: _dot,
    Op.CALL: _call,
    Op.LANE_BITS: _lane_bits,
    Op.LOWEST_BIT: _lowest_bit,
}
