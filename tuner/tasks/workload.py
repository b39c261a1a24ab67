"""Workloads: the text of a task. It is read with `ast`, and never evaluated."""

import ast
import inspect
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from tunewright.compiler.errors import ArgumentTypeError, InputError, unknown_name
from tunewright.compiler.ir.dtypes import BY_SHORT_NAME, as_dtype
from tunewright.compiler.language.tensor import Tensor, placeholder
from tunewright.ops.registry import OPERATORS, Operator
from tunewright.ops.sparse import CSR
from tunewright.tuner.tasks.structures import instances, substituted as substituted

MAX_LENGTH = 100_000
MAX_NESTING = 100

_DTYPE_NAMES = [*BY_SHORT_NAME, *(dtype.name for dtype in BY_SHORT_NAME.values())]
_NO_AXES = re.compile(r"(?<=\w)\s*\[\s*\]")  # Python cannot parse `f32[]`
_PATH = re.compile(r"/|\.[A-Za-z]")  # a folder or a suffix


@dataclass(frozen=True, eq=False)
class Call:
    """A function with its arguments, among which are tensors and other calls."""

    name: str
    function: Operator
    bound: inspect.BoundArguments
    item: int | None = None  # which of several results

    @classmethod
    def of(
        cls, name: str, function: Operator, arguments: tuple[Any, ...], keywords: Mapping[str, Any]
    ) -> "Call":
        signature = inspect.signature(function)
        if not any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values()):
            unknown = [keyword for keyword in keywords if keyword not in signature.parameters]
            if unknown:
                raise ArgumentTypeError(
                    f"{name}: {unknown_name('argument', unknown[0], signature.parameters)}"
                )
        try:
            return cls(name, function, signature.bind(*arguments, **keywords))
        except TypeError as error:
            raise ArgumentTypeError(f"{name}: {error}") from None

    def tensors(self) -> Iterator[tuple[str, Tensor]]:
        """Each with the name of its parameter, in the order of the parameters."""
        for name, value in self.bound.arguments.items():
            yield from _tensors(name, value)

    def names(self) -> Iterator[str]:
        """Its own, and those of the calls inside it."""
        yield self.name
        for call in instances(self.bound.arguments, Call):
            yield from call.names()

    def result(self) -> Any:
        arguments, keywords = substituted((self.bound.args, self.bound.kwargs), Call, Call.result)
        try:
            result = self.function(*arguments, **keywords)
        except InputError as error:
            raise type(error)(f"{self.name}: {error}") from None
        if self.item is not None and not (
            isinstance(result, list | tuple) and self.item < len(result)
        ):
            raise InputError(f"{self.name} has no result [{self.item}]")
        return result if self.item is None else result[self.item]

    def __str__(self) -> str:
        parts: list[str] = []
        is_in_order = True
        for name, parameter in self.bound.signature.parameters.items():
            value = self.bound.arguments.get(name, parameter.default)
            if parameter.kind is parameter.VAR_POSITIONAL:
                parts += map(_text, self.bound.arguments.get(name, ()))
            elif parameter.kind is parameter.VAR_KEYWORD:
                parts += (f"{k}={_text(v)}" for k, v in self.bound.arguments.get(name, {}).items())
            elif parameter.default is not parameter.empty and _text(value) == _text(
                parameter.default
            ):
                is_in_order = False
            else:
                is_plain = parameter.default is parameter.empty or any(_tensors(name, value))
                is_in_order &= is_plain and parameter.kind is not parameter.KEYWORD_ONLY
                parts.append(_text(value) if is_in_order else f"{name}={_text(value)}")
        return f"{self.name}({', '.join(parts)}){'' if self.item is None else f'[{self.item}]'}"


def parse(text: str) -> Call:
    if not isinstance(text, str) or len(text) > MAX_LENGTH:
        raise InputError(f"a workload must be text of at most {MAX_LENGTH:,} characters")
    _check_not_a_path(text.strip())
    try:
        tree = ast.parse(_NO_AXES.sub("[()]", " ".join(text.split())), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else "it is nested too deeply"
        raise InputError(f"cannot read the workload {_shortened(text)!r}: {reason}") from None
    call = None if _dotted(tree.body, 0) else _read(tree.body, 0)
    if not isinstance(call, Call):
        raise InputError(f"a workload is a call such as 'exp(f32[1024])', not {_shortened(text)!r}")
    return call


def read_suite(path: Path) -> Iterator[tuple[int, str]]:
    """The workloads of a file, one a line, with their line numbers. `#` starts a comment."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text") from None
    for number, line in enumerate(lines, 1):
        if workload := line.removeprefix("\ufeff").partition("#")[0].strip():
            yield number, workload


def _tensors(name: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    for item in instances(value, (Tensor, Call)):
        yield from item.tensors() if isinstance(item, Call) else [(name, item)]


def _check_not_a_path(text: str) -> None:
    if text.lower().endswith(".onnx"):
        raise InputError(
            f"{_shortened(text)!r} is a model's path, not a workload: "
            "only `tunewright tune` and tw.from_onnx take a whole model"
        )
    if "(" not in text and _PATH.search(text) and text.removeprefix("ops.") not in OPERATORS:
        raise InputError(
            f"{_shortened(text)!r} looks like a file's path, but a workload is a call such as "
            "'exp(f32[1024])'; a file of workloads goes to `tunewright tune --suite`"
        )


def _text(value: Any) -> str:
    match value:
        case Call():
            return str(value)
        case CSR():
            parts = (_text(getattr(value, field.name)) for field in fields(CSR))
            return f"sparse.CSR({', '.join(parts)})"
        case list() | tuple() | range():
            return f"[{', '.join(map(_text, value))}]"
        case np.dtype() | type() if np.dtype(value).name in _DTYPE_NAMES:
            return repr(np.dtype(value).name)
        case str() if value in BY_SHORT_NAME:
            return repr(BY_SHORT_NAME[value].name)
        case np.generic():
            return repr(value.item())
    return repr(value)


def _read(node: ast.expr, depth: int) -> Any:
    if depth > MAX_NESTING:
        raise InputError(f"a workload may nest {MAX_NESTING} levels at most")
    match node:
        case ast.Constant(value=None | bool() | int() | float() | str() as value):
            return value
        case ast.UnaryOp(op=ast.USub() | ast.UAdd()) if type(
            number := _read(node.operand, depth + 1)
        ) in (int, float):
            return -number if isinstance(node.op, ast.USub) else number
        case ast.Name(id="inf" | "nan"):
            return math.inf if node.id == "inf" else math.nan
        case ast.Name():
            return as_dtype(node.id).name
        case ast.List() | ast.Tuple():
            return tuple(_read(item, depth + 1) for item in node.elts)
        case ast.Subscript(value=ast.Name(id=dtype)):
            return placeholder(_read(node.slice, depth + 1), dtype)
        case ast.Subscript(value=ast.Call(), slice=ast.Constant(value=int(item))):
            if isinstance(call := _read(node.value, depth + 1), Call):
                return Call(call.name, call.function, call.bound, item)
        case ast.Call() if (name := _dotted(node.func, depth)) and all(
            k.arg for k in node.keywords
        ):
            arguments = tuple(_read(argument, depth + 1) for argument in node.args)
            return _called(
                name, arguments, {str(k.arg): _read(k.value, depth + 1) for k in node.keywords}
            )
    raise InputError(
        f"a workload holds only calls, tensor types and literals, and cannot have the "
        f"{type(node).__name__} at column {node.col_offset + 1}"
    )


def _called(name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if name == "const":
        if keywords or len(arguments) != 1 or not isinstance(arguments[0], Tensor):
            raise InputError("const takes one tensor type, as in const(f32[64,64])")
        return placeholder(arguments[0].shape, arguments[0].dtype, const=True)
    name = name.removeprefix("ops.")
    if name not in OPERATORS:
        raise InputError(unknown_name("operator", name, OPERATORS))
    call = Call.of(name, OPERATORS[name], arguments, keywords)
    return CSR(*call.bound.args) if call.function is CSR else call


def _dotted(node: ast.expr, depth: int) -> str:
    if isinstance(node, ast.Attribute) and depth < MAX_NESTING:
        return (owner := _dotted(node.value, depth + 1)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _shortened(text: str) -> str:
    return text if len(text) <= 200 else f"{text[:200]}..."
