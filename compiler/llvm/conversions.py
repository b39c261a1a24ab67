"""From one dtype to another, as `meaning.convert` has it: floats saturate, and round only once."""

from tunewright.compiler.ir.dtypes import BOOL, F16, F32, F64, I32, DType
from tunewright.compiler.llvm.text import Function, Value, suffix_of, type_of


def convert(code: Function, value: Value, source: DType, result: DType, lanes: int) -> Value:
    # Processors convert float16 only to and from float32.
    if source == F64 and result == F16:
        return convert(code, _rounded_to_odd(code, value, lanes), F32, F16, lanes)
    if F16 in (source, result) and F32 not in (source, result):
        return convert(code, convert(code, value, source, F32, lanes), F32, result, lanes)
    type = type_of(result, lanes)
    if source.kind == "f" and result.kind != "f":
        name = "fptosi" if result.kind == "i" else "fptoui"
        overload = f"{suffix_of(result, lanes)}.{suffix_of(source, lanes)}"
        return code.call(type, f"llvm.{name}.sat.{overload}", value)
    return code.convert(_instruction(source, result), value, type)


def _instruction(source: DType, result: DType) -> str:
    widens = result.itemsize > source.itemsize or source == BOOL
    if source.kind == "f":
        return "fpext" if widens else "fptrunc"
    if result.kind == "f":
        return "sitofp" if source.kind == "i" else "uitofp"
    if not widens:
        return "trunc"
    return "sext" if source.kind == "i" else "zext"


def _rounded_to_odd(code: Function, value: Value, lanes: int) -> Value:
    """float64 as a float32 that can be rounded again with no second error.

    It is rounded towards zero, and its last bit is set if that lost anything.
    """
    near = code.convert("fptrunc", value, type_of(F32, lanes))
    fabs = f"llvm.fabs.{suffix_of(F64, lanes)}"
    near_size = code.call(value.type, fabs, code.convert("fpext", near, value.type))
    size = code.call(value.type, fabs, value)
    bits = code.convert("bitcast", near, type_of(I32, lanes))
    overshot = code.convert("zext", code.compare("fcmp ogt", near_size, size), bits.type)
    inexact = code.convert("zext", code.compare("fcmp one", near_size, size), bits.type)
    odd = code.binary("or", code.binary("sub", bits, overshot), inexact)
    return code.convert("bitcast", odd, near.type)
