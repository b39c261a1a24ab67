"""Tensors and scalars, with Python's operators and NumPy's broadcasting."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self, TypeAlias, Union

import numpy as np
from numpy.typing import DTypeLike

from tunewright.compiler.errors import ArgumentTypeError, InputError
from tunewright.compiler.ir import build
from tunewright.compiler.ir.dtypes import I64, SHORT_NAMES, DType, Number, as_dtype, type_text
from tunewright.compiler.ir.expr import ZERO, Buffer, Expr, Var, const
from tunewright.compiler.ir.printing import format_expr
from tunewright.compiler.language import semantics
from tunewright.compiler.language.declared import Declared, ShapeLike, as_shape, declare
from tunewright.compiler.language.promotion import ExprOrNumber, common, converted

Operand: TypeAlias = Union["Tensor", "Scalar", Number, np.generic]
Method: TypeAlias = Callable[..., Any]


def _method(function: Callable[..., Expr], name: str) -> Method:
    return lambda *operands: elementwise(function, *operands, name=name)


def _methods(function: Callable[..., Expr], name: str) -> tuple[Method, Method]:
    """A binary operator, and its reflection."""
    return _method(function, name), lambda self, other: elementwise(
        function, other, self, name=name
    )


class _Arithmetic:
    __array_ufunc__ = None  # makes NumPy's scalars defer to the reflected operators
    __add__, __radd__ = _methods(semantics.add, "add")
    __sub__, __rsub__ = _methods(semantics.subtract, "subtract")
    __mul__, __rmul__ = _methods(semantics.multiply, "multiply")
    __truediv__, __rtruediv__ = _methods(semantics.true_divide, "divide")
    __floordiv__, __rfloordiv__ = _methods(semantics.floor_divide, "floor_divide")
    __mod__, __rmod__ = _methods(semantics.floor_mod, "floor_mod")
    __pow__, __rpow__ = _methods(semantics.power, "power")
    __and__, __rand__ = _methods(semantics.bitwise_and, "bitwise_and")
    __or__, __ror__ = _methods(semantics.bitwise_or, "bitwise_or")
    __xor__, __rxor__ = _methods(semantics.bitwise_xor, "bitwise_xor")
    __lshift__, __rlshift__ = _methods(semantics.left_shift, "left_shift")
    __rshift__, __rrshift__ = _methods(semantics.right_shift, "right_shift")
    __lt__, __gt__ = _methods(semantics.less, "less")
    __le__, __ge__ = _methods(semantics.less_equal, "less_equal")
    __eq__ = _method(semantics.equal, "equal")
    __ne__ = _method(semantics.not_equal, "not_equal")
    __neg__ = _method(semantics.negative, "negative")
    __abs__ = _method(semantics.absolute, "abs")
    __invert__ = _method(semantics.bitwise_not, "bitwise_not")
    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise ArgumentTypeError(
            "a formula's value is not known until it runs: "
            "write tw.where(c, a, b) for `if`, and &, |, ~ for `and`, `or`, `not`"
        )

    def __deepcopy__(self, memo: object) -> Self:
        """It never changes, and a copy of a placeholder would be another input."""
        return self

    def astype(self, dtype: DTypeLike) -> Any:
        assert isinstance(self, Tensor | Scalar)
        return elementwise(lambda x: converted(x, as_dtype(dtype)), self, name="cast")


class Scalar(_Arithmetic):
    """One value inside a formula: an index, an element, or arithmetic on them."""

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    @property
    def dtype(self) -> DType:
        return self.expr.dtype

    def __repr__(self) -> str:
        return format_expr(self.expr)


class Tensor(_Arithmetic):
    """A placeholder, or the result of a formula. It has a shape and a dtype, but no values."""

    def __init__(self, buffer: Declared) -> None:
        self.buffer = buffer

    @property
    def shape(self) -> tuple[int, ...]:
        return self.buffer.shape

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.buffer.size

    def __getitem__(self, key: Operand | Sequence[Operand]) -> Scalar:
        return Scalar(build.load(self.buffer, as_indices(key, self.buffer)))

    def __iter__(self) -> NoReturn:
        raise ArgumentTypeError("a tensor cannot be iterated over; index it inside tw.compute")

    def __repr__(self) -> str:
        text = type_text(self.dtype, self.shape)
        return f"const({text})" if self.buffer.const else text


def placeholder(
    shape: ShapeLike, dtype: DTypeLike = "float32", *, const: bool = False, name: str = ""
) -> Tensor:
    """An input. A `const` one is known at build time, so `kernel.bind` can pack it once."""
    return Tensor(Declared(name, as_shape(shape), as_dtype(dtype), const=const))


def compute(
    shape: ShapeLike,
    formula: Callable[..., Operand],
    name: str = "compute",
    axis_names: Sequence[str] = (),
) -> Tensor:
    """The tensor whose element at each position is `formula(*position)`.

    The axes are named after the formula's parameters, unless names are given.
    """
    extents = as_shape(shape)
    names = (*axis_names, *_axis_names(formula, len(extents), name)[len(axis_names) :])
    axes = [Var(axis_name, extent) for axis_name, extent in zip(names, extents)]
    element = formula(*map(Scalar, axes))
    return Tensor(declare(name, axes, as_expr(element)))


def where(condition: Operand, then: Operand, otherwise: Operand) -> Any:
    """`then if condition else otherwise`. Only the branch that is taken is read."""
    return elementwise(semantics.where, condition, then, otherwise, name="where")


def elementwise(function: Callable[..., Expr], *operands: Operand, name: str) -> Any:
    """Apply a function of values to scalars, or to each element of broadcast tensors."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    in_formula = any(isinstance(operand, Scalar) and operand.expr.variables for operand in operands)
    if in_formula or not tensors:
        return Scalar(function(*map(as_value, operands)))
    shape = broadcast_shape(name, *(tensor.shape for tensor in tensors))

    def element(*index: Scalar) -> Scalar:
        picked = (
            broadcast_at(operand, index) if isinstance(operand, Tensor) else operand
            for operand in operands
        )
        return Scalar(function(*map(as_value, picked)))

    return compute(shape, element, name)


def broadcast_shape(name: str, *shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise InputError(f"{name}: the shapes {listed} do not broadcast") from None


def broadcast_at(tensor: Tensor, index: Sequence[Scalar]) -> Scalar:
    """The element that broadcasting puts at an index of a larger shape."""
    own = index[len(index) - tensor.ndim :]
    return tensor[[0 if extent == 1 else i for i, extent in zip(own, tensor.shape)]]


def as_value(operand: object) -> ExprOrNumber:
    match operand:
        case Scalar():
            return operand.expr
        case Tensor(shape=()):
            return operand[()].expr
        case Tensor():
            raise ArgumentTypeError(f"a formula needs one element of {operand!r}: index it")
        case np.generic():
            return const(operand.item(), as_dtype(operand.dtype))
        case bool() | int() | float():
            return operand
    raise ArgumentTypeError(f"expected a tensor or a number, not {type(operand).__name__}")


def as_expr(operand: object) -> Expr:
    return common(as_value(operand))[0]


def as_indices(key: Operand | Sequence[Operand], buffer: Buffer) -> tuple[Expr, ...]:
    keys = key if isinstance(key, Sequence) else (key,)
    if len(keys) != len(buffer.shape):
        raise InputError(
            f"{type_text(buffer.dtype, buffer.shape)} takes {len(buffer.shape)} indices, "
            f"not {len(keys)}"
        )
    return tuple(_as_index(index, extent) for index, extent in zip(keys, buffer.shape))


def _as_index(index: Operand, extent: int) -> Expr:
    if isinstance(index, int) and index < 0:
        index += extent
    expr = as_expr(index)
    if expr.dtype.kind not in "iu":
        raise ArgumentTypeError(f"an index must be an integer, not {SHORT_NAMES[expr.dtype]}")
    return ZERO if expr.range == (0, 0) and expr.lanes == 1 else build.cast(expr, I64)


def _axis_names(formula: Callable[..., Operand], rank: int, name: str) -> list[str]:
    signature = inspect.signature(formula)
    try:
        bound = signature.bind(*range(rank)).arguments
    except TypeError:
        raise ArgumentTypeError(
            f"{name}: the shape has {rank} axes, but the formula takes {signature}"
        ) from None
    # `*rest` is bound to a tuple, and gives its axes no names.
    names = [parameter for parameter, value in bound.items() if isinstance(value, int)]
    return names + [f"i{axis}" for axis in range(len(names), rank)]
