"""Expressions and loop trees as text that reads like Python."""

from collections.abc import Iterable, Iterator

from tunewright.compiler.caching import memoized
from tunewright.compiler.ir import affine
from tunewright.compiler.ir.dtypes import SHORT_NAMES, type_text
from tunewright.compiler.ir.expr import TRUE, ZERO, Buffer, Expr, Op, Var
from tunewright.compiler.ir.loops import (
    NOTHING,
    Allocate,
    AllReduce,
    Assign,
    Barrier,
    Block,
    For,
    If,
    LoopKind,
    Prefetch,
    Stmt,
    While,
)
from tunewright.compiler.ir.recursion import recursive

_LONGEST = 1000
_COMPARISON, _SUM, _PRODUCT, _ATOM = 1, 6, 7, 9
_INFIX = {
    Op.LT: ("<", _COMPARISON),
    Op.LE: ("<=", _COMPARISON),
    Op.EQ: ("==", _COMPARISON),
    Op.NE: ("!=", _COMPARISON),
    Op.OR: ("|", 2),
    Op.XOR: ("^", 3),
    Op.AND: ("&", 4),
    Op.SHL: ("<<", 5),
    Op.SHR: (">>", 5),
    Op.ADD: ("+", _SUM),
    Op.SUB: ("-", _SUM),
    Op.MUL: ("*", _PRODUCT),
    Op.DIV: ("/", _PRODUCT),
}


@recursive
def format_expr(expr: Expr, context: int = 0) -> str:
    """`context` is the precedence below which the text needs parentheses."""
    text, precedence = _shortened(expr)
    return f"({text})" if precedence < context else text


def format_access(buffer: Buffer, indices: Iterable[Expr]) -> str:
    return f"{buffer.name}[{_listed(indices)}]" if buffer.shape else buffer.name


def format_loops(statement: Stmt) -> str:
    return "\n".join(_lines(statement))


def _listed(expressions: Iterable[Expr]) -> str:
    return ", ".join(map(format_expr, expressions))


@memoized(maxsize=4096)
def _shortened(expr: Expr) -> tuple[str, int]:
    """Shared parts are written out at each use, so the text could grow without bound."""
    text, precedence = _format(expr)
    return (text if len(text) <= _LONGEST else f"{text[:_LONGEST]} ...", precedence)


def _format(expr: Expr) -> tuple[str, int]:
    if isinstance(expr, Var):
        return expr.name, _ATOM
    if (limit := affine.as_limit(expr)) and max(affine.terms_of(limit[0])[0].values()) < 0:
        return f"{format_expr(affine.linear([(limit[0], -1)]))} >= {1 - limit[1]}", _COMPARISON
    if expr.op in _INFIX:
        symbol, precedence = _INFIX[expr.op]
        left = format_expr(expr.args[0], precedence + (precedence == _COMPARISON))
        return f"{left} {symbol} {format_expr(expr.args[1], precedence + 1)}", precedence
    match expr.op:
        case Op.CONST:
            return str(expr.dtype.type(expr.value)), _ATOM
        case Op.AFFINE:
            return _format_affine(expr), _SUM
        case Op.FLOORDIV | Op.MOD:
            symbol = "%" if expr.op is Op.MOD else "//"
            return f"{format_expr(expr.args[0], _PRODUCT)} {symbol} {expr.divisor}", _PRODUCT
        case Op.LOAD:
            return format_access(expr.buffer, expr.args), _ATOM
        case Op.MASKED_LOAD:
            return (
                f"{expr.buffer.name}[{_listed(expr.args[:1])} if {_listed(expr.args[1:])}]",
                _ATOM,
            )
        case Op.REDUCE | Op.FOLD:
            loops = " ".join(f"for {axis.name} in range({axis.extent})" for axis in expr.axes)
            return f"{expr.reducer.name}({_listed(expr.args)} {loops})", _ATOM
    names = {Op.SELECT: "where", Op.CAST: SHORT_NAMES[expr.dtype], Op.CALL: expr.attribute}
    details = [] if expr.attribute is None or expr.op in names else [str(expr.attribute)]
    arguments = ", ".join([*map(format_expr, expr.args), *details])
    return f"{names.get(expr.op, expr.op)}({arguments})", _ATOM


def _format_affine(expr: Expr) -> str:
    terms, offset = affine.terms_of(expr)
    parts = [
        (factor, format_expr(atom, _PRODUCT) + (f" * {abs(factor)}" if abs(factor) > 1 else ""))
        for atom, factor in sorted(terms.items(), key=lambda term: -term[1])
    ]
    parts += [(offset, str(abs(offset)))] if offset else []
    parts.sort(key=lambda part: part[0] < 0)
    text = " ".join(f"{'-' if factor < 0 else '+'} {part}" for factor, part in parts)
    return text[2:] if text[0] == "+" else f"0 {text}"


def _lines(statement: Stmt) -> Iterator[str]:
    match statement:
        case Block():
            for inner in statement.statements:
                yield from _lines(inner)
        case Barrier():
            yield "barrier()"
        case AllReduce(places, reducer):
            yield f"{_listed(places)} = {reducer.name}_across_threads({_listed(places)})"
        case Allocate(buffer, body, is_shared):
            yield f"{buffer.name}: {'shared ' * is_shared}{type_text(buffer.dtype, buffer.shape)}"
            yield from _lines(body)
        case Assign(stores):
            targets = ", ".join(format_access(s.buffer, s.indices) for s in stores)
            mask = "" if stores[0].mask is TRUE else f" if {format_expr(stores[0].mask)}"
            yield f"{targets} = {_listed(s.value for s in stores)}{mask}"
        case For(var, start, stop, body, kind, threads):
            limits = _listed([stop] if start is ZERO else [start, stop])
            limits += f", threads={threads}" if kind is LoopKind.PARALLEL else ""
            yield f"for {var.name} in {'range' if kind is LoopKind.SERIAL else kind}({limits}):"
            yield from _indented(body)
        case Prefetch(buffer, offset):
            yield f"prefetch({buffer.name}, {format_expr(offset)})"
        case While(condition, body):
            yield f"while {format_expr(condition)}:"
            yield from _indented(body)
        case If(condition, then, otherwise):
            yield f"if {format_expr(condition)}:"
            yield from _indented(then)
            if otherwise is not NOTHING:
                yield "else:"
                yield from _indented(otherwise)


def _indented(statement: Stmt) -> list[str]:
    return [f"  {line}" for line in _lines(statement)] or ["  pass"]
