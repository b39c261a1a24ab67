"""A program as GPU kernels, one for each stage that computes whole tensors.

Every kernel takes the pointers of all the arguments, then the prepared and the scratch memory.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

from tunewright.compiler.backends.target import Launch
from tunewright.compiler.errors import ScheduleError
from tunewright.compiler.ir import affine, loops
from tunewright.compiler.ir.dtypes import I32
from tunewright.compiler.ir.expr import Buffer, Expr, Op
from tunewright.compiler.ir.loops import Allocate, Barrier, For, LoopKind, Stmt
from tunewright.compiler.ir.recursion import recursive
from tunewright.compiler.llvm.statements import Emitter
from tunewright.compiler.llvm.text import Function, Module, Value
from tunewright.compiler.lowering import Program

MAX_THREADS = 1024
MAX_SHARED_BYTES = 48 * 1024
VECTOR_BYTES = 16  # every buffer starts on a multiple of this

_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_ARGUMENTS = 500
_MAX_LOCAL_BYTES = 2**18


class KernelEmitter(Emitter, ABC):
    """All that the card and the simulator share."""

    scalar_index = I32

    def __init__(self, module: Module, program: Program, name: str) -> None:
        super().__init__(Function(module))
        self.program = program
        self.name = name
        self.shared_bytes = 0
        self.written: set[Buffer] = set()
        self._extents = dict.fromkeys((*loops.BLOCKS, *loops.THREADS), 1)

    @abstractmethod
    def parameter(self, number: int) -> Value: ...

    @abstractmethod
    def shared_memory(self) -> Value: ...

    @abstractmethod
    def hardware_index(self, kind: LoopKind) -> Value: ...

    @abstractmethod
    def barrier(self) -> None: ...

    @abstractmethod
    def exchange(self, word: Value, distance: int) -> Value: ...

    @abstractmethod
    def define(self, launch: Launch) -> None: ...

    @property
    def block(self) -> tuple[int, int, int]:
        x, y, z = (self._extents[kind] for kind in loops.THREADS)
        return x, y, z

    def kernel(self, statement: Stmt) -> Launch:
        self.written = {store.buffer for store in loops.stores(statement)}
        self.emit(statement)
        x, y, z = (self._extents[kind] for kind in loops.BLOCKS)
        launch = Launch(self.name, (x, y, z), self.block, self.shared_bytes)
        _check_limits(launch, len(self.program.arguments))
        self.define(launch)
        return launch

    def emit(self, statement: Stmt) -> None:
        if not isinstance(statement, Barrier):
            super().emit(statement)
            return
        self.barrier()
        for buffer in list(self.pointers):
            self.forget(buffer)

    def pointer(self, buffer: Buffer) -> Value:
        if buffer not in self.pointers:
            program, count = self.program, len(self.program.arguments)
            if buffer in program.arguments:
                self.pointers[buffer] = self.parameter(program.arguments.index(buffer))
            else:
                is_prepared = buffer in program.prepared.offsets
                offset = (program.prepared if is_prepared else program.scratch).offsets[buffer]
                self.pointers[buffer] = self._inside(
                    self.parameter(count + (not is_prepared)), offset
                )
        return self.pointers[buffer]

    def alignment(self, buffer: Buffer, offset: Expr) -> int:
        """A 128-bit load has to be proven aligned."""
        terms, constant = affine.terms_of(offset)
        steps = (factor for atom, factor in terms.items() if atom.op is not Op.LANE)
        return math.gcd(VECTOR_BYTES, buffer.dtype.itemsize * math.gcd(constant, *steps))

    def loop(self, loop: For) -> None:
        if loop.kind not in self._extents:
            super().loop(loop)
            return
        self._extents[loop.kind] = loop.var.extent
        self.bind(loop.var, self.code.convert("zext", self.hardware_index(loop.kind), "i64"))
        self.emit(loop.body)

    def allocate(self, statement: Allocate) -> None:
        buffer = statement.buffer
        if not statement.is_shared:
            if buffer.nbytes > _MAX_LOCAL_BYTES:
                raise ScheduleError(
                    f"each thread would hold {buffer.nbytes:,} bytes of {buffer.name}; "
                    f"the limit is {_MAX_LOCAL_BYTES:,}"
                )
            super().allocate(statement)
            return
        if buffer not in self.pointers:  # an unrolled copy of the same code uses the same memory
            self.pointers[buffer] = self._inside(self.shared_memory(), self.shared_bytes)
            self.shared_bytes += -(-buffer.nbytes // VECTOR_BYTES) * VECTOR_BYTES
        self.emit_with(buffer, self.pointers[buffer], statement.body)

    def prefetch(self, pointer: Value) -> None:
        """Other warps hide the latency."""

    def operate(self, expr: Expr, operands: list[Value]) -> Value:
        if expr.op is not Op.EXCHANGE:
            return super().operate(expr, operands)
        code, (value,) = self.code, operands
        bits = "i1" if value.type == "i1" else f"i{8 * expr.dtype.itemsize}"
        whole = code.convert("zext", code.convert("bitcast", value, bits), "i64")
        result = Value("i64", "0")
        for shift in (Value("i64", str(n)) for n in range(0, 8 * expr.dtype.itemsize, 32)):
            word = self.exchange(
                code.convert("trunc", code.binary("lshr", whole, shift), "i32"), expr.distance
            )
            result = code.binary(
                "or", result, code.binary("shl", code.convert("zext", word, "i64"), shift)
            )
        return code.convert("bitcast", code.convert("trunc", result, bits), value.type)

    def _inside(self, base: Value, offset: int) -> Value:
        return self.code.let_first("ptr", f"getelementptr i8, {base}, i64 {offset}")


class PtxEmitter(KernelEmitter):
    def parameter(self, number: int) -> Value:
        return Value("ptr", f"%argument{number}")

    def shared_memory(self) -> Value:
        return Value("ptr", f"addrspacecast (ptr addrspace(3) @{self.name}_shared to ptr)")

    def hardware_index(self, kind: LoopKind) -> Value:
        register = "tid" if kind in loops.THREADS else "ctaid"
        return self.code.call("i32", f"llvm.nvvm.read.ptx.sreg.{register}.{kind[-1]}")

    def barrier(self) -> None:
        self.code.call("void", "llvm.nvvm.barrier.cta.sync.aligned.all", Value("i32", "0"))

    def exchange(self, word: Value, distance: int) -> Value:
        everyone, apart, last_lane = (Value("i32", str(n)) for n in (-1, distance, 31))
        return self.code.call(
            "i32", "llvm.nvvm.shfl.sync.bfly.i32", everyone, word, apart, last_lane
        )

    def define(self, launch: Launch) -> None:
        if size := launch.shared_bytes:
            self.code.module.add(
                f"@{self.name}_shared = internal addrspace(3) global [{size} x i8] undef, "
                f"align {VECTOR_BYTES}"
            )
        # Two inputs may be one array, but nothing writes to an input.
        access = [
            "" if buffer in self.written else " readonly" for buffer in self.program.arguments
        ]
        parameters = ", ".join(
            f"ptr noalias{only} align {VECTOR_BYTES} %argument{n}"
            for n, only in enumerate([*access, "", ""])
        )
        threads = ",".join(map(str, launch.block))
        self.code.finish(
            f"ptx_kernel void @{self.name}({parameters}) nounwind convergent "
            f'"nvvm.maxntid"="{threads}"'
        )


@recursive
def emit_program(
    program: Program, emitter: type[KernelEmitter]
) -> tuple[str, tuple[Launch, ...], tuple[Launch, ...]]:
    """The IR, and the launches that prepare and that run. An empty stage has none."""
    module = Module()

    def launches(stem: str, stages: Sequence[Stmt]) -> tuple[Launch, ...]:
        real = (stage for stage in stages if stage is not loops.NOTHING)
        return tuple(
            emitter(module, program, f"{stem}{n}").kernel(stage) for n, stage in enumerate(real)
        )

    prepare, run = launches("prepare", program.prepare), launches("run", program.run)
    return str(module), prepare, run


def _check_limits(launch: Launch, arguments: int) -> None:
    uses = [
        (math.prod(launch.block), MAX_THREADS, "threads a block"),
        *(
            (n, most, f"threads along {axis}")
            for n, most, axis in zip(launch.block, _MAX_BLOCK, "xyz")
        ),
        *(
            (n, most, f"blocks along {axis}")
            for n, most, axis in zip(launch.grid, _MAX_GRID, "xyz")
        ),
        (launch.shared_bytes, MAX_SHARED_BYTES, "bytes of shared memory"),
        (arguments, _MAX_ARGUMENTS, "inputs and outputs"),
    ]
    for used, most, what in uses:
        if used > most:
            raise ScheduleError(f"a launch would have {used:,} {what}; the limit is {most:,}")
