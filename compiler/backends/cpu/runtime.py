"""Compiled code, linked with the thread pool and made callable from Python."""

import ctypes
import os
import platform
import time
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from tunewright.compiler.backends.cpu import host
from tunewright.compiler.backends.target import Binary, Entry, Executable, Packed, Timer, taken
from tunewright.compiler.ir.dtypes import Array
from tunewright.compiler.llvm.machine import Library, Machine, llvm_lock, machine_for
from tunewright.compiler.lowering.memory import ALIGNMENT
from tunewright.compiler.runtime.signature import Parameter, Signature

_RELAX = {"x86_64": "llvm.x86.sse2.pause()", "aarch64": "llvm.aarch64.isb(i32 15)"}
_SERVICES = ["parallel", "limit_threads", "scratch", "after_fork", "entry"]
_METH_FASTCALL = 0x80
_NEW_FROM_DESCR, _SET_BASE_OBJECT = 94, 282  # slots of NumPy's C API
# An object's header ends with its type. Free-threaded Python has 16 bytes more before that.
_TYPE_OFFSET = object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p)
# In a plan, these stand in place of the address of an input that the kernel holds.
_PASSED = 0  # the caller gives it
_UNUSED = 1  # the function never reads it


def cpu_machine(architecture: str) -> Machine:
    baseline = "x86-64" if architecture == "x86_64" else "generic"
    return machine_for(f"{architecture}-unknown-linux-gnu", baseline, "")


def support_ir(architecture: str, *parts: str) -> str:
    """The thread pool and the scratch memory, which every kernel needs."""
    texts = [
        files(__package__).joinpath(f"{part}.ll").read_text()
        for part in ("pool", "scratch", *parts)
    ]
    relax = f"define internal void @relax() {{\n  call void @{_RELAX[architecture]}\n  ret void\n}}"
    return "\n".join([*texts, relax])


def aligned_bytes(count: int) -> Array:
    memory = np.empty(count + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:count]


def aligned_zeros(count: int) -> Array:
    """For memory that may be pickled, whose padding must not carry off what the heap held."""
    memory = aligned_bytes(count)
    memory.fill(0)
    return memory


def aligned_copy(array: Array) -> Array:
    copy = aligned_bytes(array.nbytes).view(array.dtype.name).reshape(array.shape)
    copy[...] = array
    return copy


def host_timer(entry: Entry, inputs: Sequence[Array], outputs: Sequence[Array]) -> Timer:
    given = tuple(inputs)
    results = tuple(outputs)

    def seconds(calls: int) -> float:
        answer = None
        start = time.perf_counter()
        for _ in range(calls):
            answer = entry(given, results)
        elapsed = time.perf_counter() - start
        taken(answer)
        return elapsed

    return seconds


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _Runtime:
    def __init__(self) -> None:
        architecture = platform.machine()
        machine = cpu_machine(architecture)
        code = machine.object_code(support_ir(architecture, "entry"))
        self._library = library = Library(code, (f"tunewright_{name}" for name in _SERVICES))
        self.imports = {"tunewright_parallel": library.address("tunewright_parallel")}
        self.limit_threads = ctypes.CFUNCTYPE(None, ctypes.c_int64)(
            library.address("tunewright_limit_threads")
        )
        self.scratch = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int64)(
            library.address("tunewright_scratch")
        )
        os.register_at_fork(
            after_in_child=ctypes.CFUNCTYPE(None)(library.address("tunewright_after_fork"))
        )
        self._method = _MethodDef(b"kernel", library.address("tunewright_entry"), _METH_FASTCALL)
        objects = [ctypes.py_object] * 2
        self._new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, *objects)(
            ("PyCFunction_NewEx", ctypes.pythonapi)
        )
        open_capsule = ctypes.PYFUNCTYPE(
            ctypes.POINTER(ctypes.c_int64), ctypes.py_object, ctypes.c_char_p
        )(("PyCapsule_GetPointer", ctypes.pythonapi))
        api = open_capsule(np._core.multiarray._ARRAY_API, None)  # type: ignore[attr-defined]
        self.python_words = [
            id(np.ndarray), id(np.dtype(np.uint8)), api[_NEW_FROM_DESCR], api[_SET_BASE_OBJECT],
            id(None), id(NotImplemented), _TYPE_OFFSET,
        ]  # fmt: skip
        # Workers may still be spinning in this code while the interpreter shuts down.
        library.keep_for_good()

    def function(self, plan: bytes, kept: object) -> Entry:
        """`kept` holds what the plan points at. It becomes the function's `__module__`."""
        entry: Entry = self._new_function(ctypes.addressof(self._method), plan, kept)
        return entry


@cache
def _start() -> _Runtime:
    return _Runtime()


def runtime() -> _Runtime:
    with llvm_lock:  # so that it starts once, and no fork finds it half started
        return _start()


class CpuExecutable(Executable):
    def __init__(self, binary: Binary, signature: Signature) -> None:
        self._runtime = runtime()
        self._runtime.limit_threads(host.threads())
        self._library = Library(binary.code, ["prepare", "run", "whole"], self._runtime.imports)
        self._binary = binary
        self._signature = signature

    def entry(self) -> Entry:
        inputs, outputs = self._signature
        scratch = self._binary.scratch_bytes + self._binary.prepared_bytes
        return self._entry("whole", [_PASSED] * len(inputs), outputs, aligned_bytes(0), scratch)

    def pack(self, constants: Sequence[Any]) -> Packed:
        binary = self._binary
        prepared = aligned_zeros(binary.prepared_bytes)
        held = [_PASSED if parameter.const else _UNUSED for parameter in self._signature.inputs]
        prepare = self._entry("prepare", held, (), prepared, binary.scratch_bytes)
        taken(prepare(tuple(constants), None))
        copies = {
            position: aligned_copy(array)
            for position, array in zip(self._signature.const_positions, constants)
            if binary.read_by_run[position]
        }
        return Packed(prepared, copies)

    def bound_entry(self, packed: Packed) -> Entry:
        inputs, outputs = self._signature
        held = [_UNUSED if parameter.const else _PASSED for parameter in inputs]
        for position, array in packed.copies.items():
            held[position] = array.ctypes.data
        scratch = self._binary.scratch_bytes
        return self._entry("run", held, outputs, packed.prepared, scratch, packed)

    def upload(self, packed: Packed) -> Packed:
        return packed.converted(aligned_copy)

    def poison_scratch(self) -> None:
        size = self._binary.scratch_bytes
        if memory := self._runtime.scratch(size):
            ctypes.memset(memory, 0xFF, size)

    def timer(self, entry: Entry, inputs: Sequence[Array], outputs: Sequence[Array]) -> Timer:
        return host_timer(entry, inputs, outputs)

    def _entry(
        self,
        name: str,
        held: Sequence[int],
        outputs: Sequence[Parameter],
        prepared: Array,
        scratch_bytes: int,
        kept: object = None,
    ) -> Entry:
        """The plan is laid out as entry.ll says."""
        words = [self._library.address(name), prepared.ctypes.data, scratch_bytes]
        words += [held.count(_PASSED), len(held), len(outputs), *self._runtime.python_words]
        parameters = (*self._signature.inputs, *outputs)
        shapes = [np.array(parameter.shape, np.int64) for parameter in parameters]
        for parameter, shape, data in zip(parameters, shapes, [*held, *[_PASSED] * len(outputs)]):
            words += [id(parameter.dtype), shape.size, shape.ctypes.data, parameter.nbytes, data]
        plan = np.array(words, np.uint64).tobytes()
        return self._runtime.function(plan, (self._library, shapes, prepared, kept))
