"""Strided loads of neighbouring columns become loads of rows, transposed in registers."""

from collections import defaultdict
from collections.abc import Sequence

from tunewright.compiler.ir import affine, build, loops
from tunewright.compiler.ir.expr import Buffer, Expr, certain_loads, lane
from tunewright.compiler.ir.lanes import stride_of
from tunewright.compiler.ir.loops import Assign, Block, Stmt

# Shuffles are cheap within 128 bits, and loads can do the rest of the work.
_PIECE_BYTES = 16


def transpose_in_registers(statement: Stmt) -> Stmt:
    statement = loops.map_children(statement, transpose_in_registers)
    if not isinstance(statement, Block):
        return statement
    assigns = [inner for inner in statement.statements if isinstance(inner, Assign)]
    written = {store.buffer for assign in assigns for store in assign.stores}
    values = [store.value for assign in assigns for store in assign.stores if store.value.lanes > 1]
    columns: dict[tuple[Buffer, Expr], dict[int, Expr]] = defaultdict(dict)
    for load in certain_loads(*values):
        if load.buffer not in written and stride_of(load.args[0]) not in (None, -1, 0, 1):
            moving, fixed = affine.without_constant(load.args[0])
            columns[load.buffer, moving][fixed] = load
    replacements: dict[Expr, Expr] = {}
    for (buffer, moving), group in columns.items():
        width = min(_PIECE_BYTES // buffer.dtype.itemsize, 1 << (moving.lanes - 1).bit_length())
        for first in sorted(group):
            # The last few columns overlap those before them.
            for start in range(first, first - width, -1):
                run = [group.get(start + step) for step in range(width)]
                if group[first] not in replacements and all(run):
                    found = [load for load in run if load]
                    replacements = dict(zip(found, _transposed(found))) | replacements
    if not replacements:
        return statement
    swap = build.replacer(replacements)
    return loops.block(
        loops.map_own_expressions(inner, swap) if isinstance(inner, Assign) else inner
        for inner in statement.statements
    )


def _transposed(columns: Sequence[Expr]) -> list[Expr]:
    """The values of `width` strided loads whose offsets follow each other."""
    width, count, buffer = len(columns), columns[0].lanes, columns[0].buffer
    (offset,) = columns[0].args
    stride = stride_of(offset) or 0
    corner = affine.linear([(offset, 1), (lane(count), -stride)])
    pieces = 1 << (-(-count // width) - 1).bit_length()

    def row(number: int) -> Expr:
        start = affine.plus(corner, stride * min(number, count - 1))
        return build.load(buffer, [affine.linear([(start, 1), (lane(width), 1)])])

    vectors = [_joined([row(piece * width + n) for piece in range(pieces)]) for n in range(width)]
    total, half = pieces * width, width // 2
    for _ in range(width.bit_length() - 1):
        vectors = [
            build.shuffle(
                [vectors[n], vectors[n + half]],
                (at - at % width + side + at % width // 2 + at % 2 * total for at in range(total)),
            )
            for n in range(half)
            for side in (0, half)
        ]
    return [build.shuffle([vector], range(count)) for vector in vectors]


def _joined(vectors: list[Expr]) -> Expr:
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2])
        vectors = [build.shuffle(pair, range(2 * pair[0].lanes)) for pair in pairs]
    return vectors[0]
