"""Workloads: the text of a task. It is read with `ast`, and never evaluated."""

import ast
import inspect
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from tunewright.compiler.errors import ArgumentTypeError, InputError, unknown_name
from tunewright.compiler.ir.dtypes import BY_SHORT_NAME, as_dtype
from tunewright.compiler.language.tensor import Tensor, placeholder
from tunewright.ops.registry import OPERATORS, Operator
from tunewright.ops.sparse import CSR
from tunewright.tuner.tasks.structures import instances, substituted

MAX_LENGTH = 100_000
MAX_NESTING = 100

_LONGEST_QUOTE = 200  # of a workload, in a message
_NAMED_NUMBERS = {"inf": math.inf, "nan": math.nan}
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
        parameters = signature.parameters
        unknown = [keyword for keyword in keywords if keyword not in parameters]
        if unknown and not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            raise ArgumentTypeError(f"{name}: {unknown_name('argument', unknown[0], parameters)}")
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
        if self.item is None:
            return result
        if not isinstance(result, list | tuple) or self.item >= len(result):
            raise InputError(f"{self.name} has no result [{self.item}]")
        return result[self.item]

    def __str__(self) -> str:
        subscript = "" if self.item is None else f"[{self.item}]"
        return f"{self.name}({', '.join(self._argument_texts())}){subscript}"

    def _argument_texts(self) -> Iterator[str]:
        """The same however the call was written: defaults are left out, and options are named."""
        given = self.bound.arguments
        is_positional = True
        for name, parameter in self.bound.signature.parameters.items():
            value = given.get(name, parameter.default)
            is_optional = parameter.default is not parameter.empty
            if parameter.kind is parameter.VAR_POSITIONAL:
                yield from map(_text, given.get(name, ()))
            elif parameter.kind is parameter.VAR_KEYWORD:
                yield from (f"{key}={_text(each)}" for key, each in given.get(name, {}).items())
            elif is_optional and _text(value) == _text(parameter.default):
                is_positional = False
            else:
                is_option = is_optional and not any(_tensors(name, value))
                if is_option or parameter.kind is parameter.KEYWORD_ONLY:
                    is_positional = False
                yield _text(value) if is_positional else f"{name}={_text(value)}"


def parse(text: str) -> Call:
    if not isinstance(text, str) or len(text) > MAX_LENGTH:
        raise InputError(f"a workload must be text of at most {MAX_LENGTH:,} characters")
    _check_not_a_path(text.strip())
    try:
        tree = ast.parse(_NO_AXES.sub("[()]", " ".join(text.split())), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else "it is nested too deeply"
        raise InputError(f"cannot read the workload {_shortened(text)!r}: {reason}") from None
    is_bare_name = bool(_dotted(tree.body, depth=0))
    call = None if is_bare_name else _read(tree.body, depth=0)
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
        if isinstance(item, Call):
            yield from item.tensors()
        else:
            yield name, item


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
        case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
            return _read_signed(node, depth)
        case ast.Name(id=name):
            return _NAMED_NUMBERS[name] if name in _NAMED_NUMBERS else as_dtype(name).name
        case ast.List() | ast.Tuple():
            return tuple(_read(item, depth + 1) for item in node.elts)
        case ast.Subscript():
            return _read_subscript(node, depth)
        case ast.Call():
            return _read_call(node, depth)
    raise _syntax_error(node)


def _read_signed(node: ast.UnaryOp, depth: int) -> Any:
    number = _read(node.operand, depth + 1)
    if type(number) not in (int, float):
        raise _syntax_error(node)
    return -number if isinstance(node.op, ast.USub) else number


def _read_subscript(node: ast.Subscript, depth: int) -> Tensor | Call:
    """A tensor type, or one of a call's results."""
    match node.value, node.slice:
        case ast.Name(id=dtype), shape:
            return placeholder(_read(shape, depth + 1), dtype)
        case ast.Call(), ast.Constant(value=int(item)):
            call = _read(node.value, depth + 1)
            if isinstance(call, Call):
                return replace(call, item=item)
    raise _syntax_error(node)


def _read_call(node: ast.Call, depth: int) -> Any:
    name = _dotted(node.func, depth)
    has_double_star = any(keyword.arg is None for keyword in node.keywords)
    if not name or has_double_star:
        raise _syntax_error(node)
    arguments = tuple(_read(argument, depth + 1) for argument in node.args)
    keywords = {str(keyword.arg): _read(keyword.value, depth + 1) for keyword in node.keywords}
    return _called(name, arguments, keywords)


def _syntax_error(node: ast.expr) -> InputError:
    return InputError(
        "a workload holds only calls, tensor types and literals, and cannot have the "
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
    """A name such as `nn.dense`, or nothing if the node is no name."""
    if isinstance(node, ast.Attribute) and depth < MAX_NESTING:
        owner = _dotted(node.value, depth + 1)
        return f"{owner}.{node.attr}" if owner else ""
    return node.id if isinstance(node, ast.Name) else ""


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."
