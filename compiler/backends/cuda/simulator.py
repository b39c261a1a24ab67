"""GPU kernels on the CPU, with the real meaning of barriers and shuffles. For checking only."""

import ctypes
import platform
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from tunewright.compiler.backends.cpu.instruction_sets import best_instruction_set
from tunewright.compiler.backends.cpu.runtime import (
    aligned_bytes,
    aligned_copy,
    aligned_zeros,
    cpu_machine,
    host_timer,
)
from tunewright.compiler.backends.cuda.emitter import VECTOR_BYTES, KernelEmitter
from tunewright.compiler.backends.target import Binary, Entry, Executable, Launch, Packed, Timer
from tunewright.compiler.ir import loops
from tunewright.compiler.ir.dtypes import Array
from tunewright.compiler.ir.loops import LoopKind
from tunewright.compiler.llvm import accesses
from tunewright.compiler.llvm.machine import Library
from tunewright.compiler.llvm.text import Module, Value
from tunewright.compiler.lowering import Program
from tunewright.compiler.lowering.memory import ALIGNMENT
from tunewright.compiler.runtime.signature import Signature, are_ready

# The fields of simulator.ll's %thread, in 32-bit words.
_INDICES = (*loops.THREADS, *loops.BLOCKS)
_STOP, _OFFER, _THREAD_WORDS = 6, 7, 10
_THREAD = Value("ptr", "%thread")


class SimulationError(RuntimeError):
    """A kernel did what a GPU gives no meaning to."""


class CoroutineEmitter(KernelEmitter):
    def __init__(self, module: Module, program: Program, name: str) -> None:
        super().__init__(module, program, name)
        self._stops = 0
        module.add("declare ptr @aligned_alloc(i64, i64)")
        for line in (
            "%id = call token @llvm.coro.id(i32 0, ptr null, ptr null, ptr null)",
            "%size = call i64 @llvm.coro.size.i64()",
            f"%last = or i64 %size, {ALIGNMENT - 1}",
            "%rounded = add i64 %last, 1",
            f"%memory = call ptr @aligned_alloc(i64 {ALIGNMENT}, i64 %rounded)",
            "%coroutine = call ptr @llvm.coro.begin(token %id, ptr %memory)",
        ):
            self.code.do(line)
        self._suspend(0)

    def parameter(self, number: int) -> Value:
        slot = self.code.let_first("ptr", f"getelementptr ptr, ptr %arguments, i64 {number}")
        return self.code.let_first("ptr", f"load ptr, {slot}")

    def shared_memory(self) -> Value:
        return Value("ptr", "%shared")

    def hardware_index(self, kind: LoopKind) -> Value:
        return self._word(_INDICES.index(kind))

    def barrier(self) -> None:
        self._stops += 1
        self._suspend(self._stops)

    def exchange(self, word: Value, distance: int) -> Value:
        code, (width, height, _) = self.code, self.block
        x, y, z = map(self.hardware_index, loops.THREADS)
        row = code.binary("add", y, code.binary("mul", z, Value("i32", str(height))))
        number = code.binary("add", x, code.binary("mul", row, Value("i32", str(width))))
        apart = code.binary("sub", code.binary("xor", number, Value("i32", str(distance))), number)
        partner = accesses.advance(code, _THREAD, f"[{_THREAD_WORDS} x i32]", apart)
        code.do(f"store {word}, {accesses.advance(code, _THREAD, 'i32', _OFFER)}")
        self._stops += 2
        self._suspend(-self._stops)
        taken = self._word(_OFFER, partner)
        self._suspend(1 - self._stops)  # until all have taken theirs
        return taken

    def define(self, launch: Launch) -> None:
        self._suspend(0)
        features = ",".join(f"+{feature}" for feature in sorted(best_instruction_set().features))
        self.code.finish(
            f"ptr @{self.name}(ptr %thread, ptr %arguments, "
            f'ptr %shared) nounwind presplitcoroutine "target-features"="{features}"',
            "  unreachable\nsuspended:\n  call void @llvm.coro.end(ptr %coroutine, i1 false, "
            "token none)\n  ret ptr %coroutine",
        )

    def _word(self, field: int, thread: Value = _THREAD) -> Value:
        return self.code.let(
            "i32", f"load i32, {accesses.advance(self.code, thread, 'i32', field)}"
        )

    def _suspend(self, stop: int) -> None:
        code, resumed = self.code, self.code.fresh("resumed")
        code.do(f"store i32 {stop}, {accesses.advance(code, _THREAD, 'i32', _STOP)}")
        state = code.let("i8", "call i8 @llvm.coro.suspend(token none, i1 false)")
        code.do(f"switch {state}, label %suspended [i8 0, label %{resumed}]")
        code.start(resumed)


@cache
def _scheduler() -> Any:
    text = files(__package__).joinpath("simulator.ll").read_text()
    library = Library(cpu_machine(platform.machine()).object_code(text), ["simulate"])
    prototype = ctypes.CFUNCTYPE(
        ctypes.c_int32, *[ctypes.c_void_p] * 4, ctypes.c_int64, ctypes.c_int64
    )
    library.keep_for_good()
    return prototype(library.address("simulate"))


class SimulatedExecutable(Executable):
    """Each call runs the threads forwards and then backwards, and the results must agree."""

    def __init__(self, binary: Binary, signature: Signature) -> None:
        self._binary = binary
        self._signature = signature
        launches = (*binary.prepare_launches, *binary.run_launches)
        self._library = Library(binary.code, (launch.name for launch in launches))

    def entry(self) -> Entry:
        launches = (*self._binary.prepare_launches, *self._binary.run_launches)
        return self._entry(launches, {}, None)

    def pack(self, constants: Sequence[Any]) -> Packed:
        inputs, outputs = self._signature
        copies = dict(zip(self._signature.const_positions, map(aligned_copy, constants)))
        prepared = aligned_zeros(self._binary.prepared_bytes)
        absent = aligned_bytes(0)
        arrays = [copies.get(position, absent) for position in range(len(inputs) + len(outputs))]
        self._run(self._binary.prepare_launches, arrays, prepared, backwards=False)
        return Packed(prepared, copies)

    def bound_entry(self, packed: Packed) -> Entry:
        return self._entry(self._binary.run_launches, packed.copies, packed.prepared)

    def upload(self, packed: Packed) -> Packed:
        return packed.converted(aligned_copy)

    def poison_scratch(self) -> None:
        """Every call starts with poisoned scratch memory."""

    def timer(self, entry: Entry, inputs: Sequence[Array], outputs: Sequence[Array]) -> Timer:
        return host_timer(entry, inputs, outputs)

    def _entry(
        self, launches: Sequence[Launch], held: Mapping[int, Array], prepared: Array | None
    ) -> Entry:
        inputs, outputs = self._signature
        wanted = [parameter for n, parameter in enumerate(inputs) if n not in held]

        def call(given: tuple[Any, ...], out: tuple[Any, ...] | None) -> Any:
            if not are_ready(wanted, given, outputs, out):
                return NotImplemented
            results = out or tuple(np.empty(p.shape, p.dtype) for p in outputs)
            rest = map(_aligned, given)
            arrays = [held[n] if n in held else next(rest) for n in range(len(inputs))]
            forwards = [_aligned(result) for result in results]
            backwards = [aligned_copy(result) for result in results]
            for written in (forwards, backwards):
                packed = (
                    aligned_bytes(self._binary.prepared_bytes) if prepared is None else prepared
                )
                self._run(launches, [*arrays, *written], packed, written is backwards)
            if any(a.tobytes() != b.tobytes() for a, b in zip(forwards, backwards)):
                raise SimulationError("the result depends on the order in which threads run")
            for result, values in zip(results, forwards):
                result[...] = values
            return results if len(results) > 1 else results[0]

        return call

    def _run(
        self, launches: Sequence[Launch], arrays: Sequence[Array], prepared: Array, backwards: bool
    ) -> None:
        scratch = aligned_bytes(self._binary.scratch_bytes)
        scratch.fill(0xFF)
        pointers = np.array(
            [array.ctypes.data for array in (*arrays, prepared, scratch)], np.uint64
        )
        for launch in launches:
            extents = np.array([*launch.block, *launch.grid], np.uint32)
            shared = aligned_bytes(launch.shared_bytes)
            addresses = (array.ctypes.data for array in (pointers, extents, shared))
            if _scheduler()(self._library.address(launch.name), *addresses, shared.size, backwards):
                raise SimulationError(
                    "threads of one block stopped at different barriers or shuffles"
                )


def _aligned(array: Array) -> Array:
    return aligned_copy(array) if array.ctypes.data % VECTOR_BYTES else array
