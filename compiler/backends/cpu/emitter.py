"""A program as LLVM functions for a CPU.

Each of `prepare`, `run` and `whole` (which does both) takes the array of argument pointers, the
prepared memory and the scratch memory.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tunewright.compiler.backends.cpu.instruction_sets import InstructionSet
from tunewright.compiler.errors import InputError
from tunewright.compiler.ir import loops
from tunewright.compiler.ir.dtypes import F16, I32, I64
from tunewright.compiler.ir.expr import Buffer, Expr, Op, Var
from tunewright.compiler.ir.loops import Allocate, For, LoopKind, Stmt
from tunewright.compiler.ir.recursion import recursive
from tunewright.compiler.llvm import accesses
from tunewright.compiler.llvm.statements import Emitter
from tunewright.compiler.llvm.text import Function, Module, Value, constant, suffix_of, vector_of
from tunewright.compiler.lowering import Program
from tunewright.compiler.lowering.memory import room_for

_MOST_STACK_BYTES = 4096
_PAGE_BYTES = 4096
_BASES = [Value("ptr", f"%{name}") for name in ("arguments", "prepared", "scratch")]
# By the bits of a part and the number of words: the feature that it needs, and the intrinsic.
_DOT_PRODUCTS = {
    (16, 4): ("sse3", "llvm.x86.sse2.pmadd.wd"),
    (16, 8): ("avx2", "llvm.x86.avx2.pmadd.wd"),
    (16, 16): ("avx512bw", "llvm.x86.avx512.pmaddw.d.512"),
    (8, 4): ("dotprod", "llvm.aarch64.neon.sdot.v4i32.v16i8"),
}


class Processor(NamedTuple):
    """What the code depends on, of a target."""

    isa: InstructionSet
    core: str  # LLVM's name for what to tune it for
    threads: int


@recursive
def emit_program(program: Program, processor: Processor, linkage: str = "") -> tuple[str, int]:
    """The IR, and how many bytes of scratch memory `prepare` and `run` need."""
    stored = [*program.arguments, *program.scratch.offsets]
    if processor.isa.name == "sse4" and any(buffer.dtype == F16 for buffer in stored):
        raise InputError("float16 needs a CPU with AVX2 or NEON")
    module = Module()
    # Only the kernel's functions get the instruction set, so the pool beside them runs anywhere.
    features = ",".join(f"+{feature}" for feature in sorted(processor.isa.features))
    module.add(
        f'attributes #0 = {{ nounwind "target-features"="{features}" "tune-cpu"="{processor.core}" '
        '"prefer-vector-width"="512" "min-legal-vector-width"="512" "no-builtins" }'
    )
    parameters = ", ".join(map(str, _BASES))
    scratch_bytes = program.scratch.size
    for name, stages in (("prepare", program.prepare), ("run", program.run)):
        emitter = _CpuEmitter(Function(module), program, processor, _BASES[2], program.scratch.size)
        emitter.emit(loops.block(stages))
        emitter.code.finish(f"{linkage} void @{name}({parameters}) #0")
        scratch_bytes = max(scratch_bytes, emitter.high_water)
    code = Function(module)
    bases = [_BASES[0], accesses.advance(code, _BASES[2], "i8", scratch_bytes), _BASES[2]]
    for name in ("prepare", "run"):
        code.call("void", name, *bases, declare=False)
    code.finish(f"{linkage} void @whole({parameters}) #0")
    return str(module), scratch_bytes


class _CpuEmitter(Emitter):
    def __init__(
        self, code: Function, program: Program, processor: Processor, own: Value, top: int
    ) -> None:
        super().__init__(code)
        self._program = program
        self._processor = processor
        self._own = own  # this thread's scratch memory, in use up to `_top`
        self._top = self.high_water = top
        self._placed = dict(program.scratch.offsets)
        self._counters: list[Var] = []

    def pointer(self, buffer: Buffer) -> Value:
        if buffer not in self.pointers:
            code, program = self.code, self._program
            if buffer in program.arguments:
                slot = f"getelementptr ptr, {_BASES[0]}, i64 {program.arguments.index(buffer)}"
                found = f"load ptr, {code.let_first('ptr', slot)}"
            elif buffer in program.prepared.offsets:
                found = f"getelementptr i8, {_BASES[1]}, i64 {program.prepared.offsets[buffer]}"
            else:
                found = f"getelementptr i8, {_BASES[2]}, i64 {self._placed[buffer]}"
            self.pointers[buffer] = code.let_first("ptr", found)
        return self.pointers[buffer]

    def operate(self, expr: Expr, operands: list[Value]) -> Value:
        isa, code, lanes = self._processor.isa, self.code, expr.lanes
        is_arm = isa.architecture == "aarch64"
        if is_arm and expr.op in (Op.MIN, Op.MAX) and expr.dtype.kind == "f":
            name = f"llvm.{expr.op}imum.{suffix_of(expr.dtype, lanes)}"
            return code.call(operands[0].type, name, *operands)
        if expr.op is Op.DOT:
            feature, name = _DOT_PRODUCTS.get((expr.bits, lanes), ("", ""))
            if feature in isa.features:
                parts = vector_of(f"i{expr.bits}", lanes * 32 // expr.bits)
                split = [code.convert("bitcast", operand, parts) for operand in operands]
                # Arm's takes a total to add to. With VNNI, LLVM fuses x86's with the addition.
                total = [constant(0, I32, lanes)] if is_arm else []
                return code.call(operands[0].type, name, *total, *split)
        return super().operate(expr, operands)

    def allocate(self, statement: Allocate) -> None:
        buffer = statement.buffer
        if buffer.nbytes <= _MOST_STACK_BYTES and not self._runs_threads(statement.body):
            super().allocate(statement)
            return
        start = self._placed[buffer] = self._top
        self._top += room_for(buffer)
        self.high_water = max(self.high_water, self._top)
        pointer = self.code.let_first("ptr", f"getelementptr i8, {self._own}, i64 {start}")
        self.emit_with(buffer, pointer, statement.body)
        self._top = start

    def loop(self, loop: For) -> None:
        if self._threads(loop) > 1:
            self._parallel(loop)
            return
        self._counters.append(loop.var)
        super().loop(loop)
        self._counters.pop()

    def _threads(self, statement: Stmt) -> int:
        if not isinstance(statement, For) or statement.kind is not LoopKind.PARALLEL:
            return 1
        return min(statement.threads, self._processor.threads, statement.var.extent)

    def _runs_threads(self, body: Stmt) -> bool:
        return any(self._threads(statement) > 1 for statement in loops.descendants(body))

    def _parallel(self, loop: For) -> None:
        code, threads = self.code, self._threads(loop)
        start, stop = self.value(loop.start), self.value(loop.stop)
        captured = [*_BASES, start, *(self.value(var) for var in self._counters)]
        context = code.let_first("ptr", f"alloca [{len(captured)} x i64]")
        for number, value in enumerate(captured):
            code.do(f"store {value}, {accesses.advance(code, context, 'i64', number)}")
        task, share = self._outlined(loop, captured)
        count = code.binary("sub", stop, start)
        code.call("void", "tunewright_parallel", task, context, count, constant(threads, I64))
        self.high_water = max(self.high_water, self._top + threads * share)
        for store in loops.stores(loop):
            self.forget(store.buffer)

    def _outlined(self, loop: For, captured: Sequence[Value]) -> tuple[Value, int]:
        """The loop as a function of a range of its iterations, and the scratch bytes per thread."""
        code = Function(self.code.module)
        inner = _CpuEmitter(code, self._program, self._processor, Value("ptr", "%own"), 0)
        inner._placed = dict(self._placed)
        names = [base.name for base in _BASES] + [f"%outer{n}" for n in range(len(captured) - 3)]
        for number, (name, value) in enumerate(zip(names, captured)):
            slot = code.let_first("ptr", f"getelementptr i64, ptr %context, i64 {number}")
            code.entry.append(f"  {name} = load {value.type}, {slot}")
        header = len(code.entry)
        first, *counters = (Value("i64", name) for name in names[3:])
        for var, value in zip(self._counters, counters):
            inner.bind(var, value)
        start, stop = (code.binary("add", first, Value("i64", end)) for end in ("%start", "%stop"))
        inner.count(loop, start, stop, surely_runs=False)
        # Prefetchers stop at a page's end.
        share = -(-inner.high_water // _PAGE_BYTES) * _PAGE_BYTES
        code.entry[header:header] = [
            f"  %skipped = mul i64 %thread, {share}",
            f"  %offset = add i64 %skipped, {self._top}",
            f"  %own = getelementptr i8, {_BASES[2]}, i64 %offset",
        ]
        task = Value("ptr", f"@task{len(code.module.parts)}")
        code.finish(
            f"internal void {task.name}(ptr %context, i64 %start, i64 %stop, i64 %thread) #0"
        )
        return task, share
