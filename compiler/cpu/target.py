"""CPUs: the host's, or one of a named instruction set."""

import platform
import re
from dataclasses import dataclass
from functools import cache
from typing import Self, TypeAlias

from tunewright.compiler.cpu import host
from tunewright.compiler.cpu.emitter import emit_program
from tunewright.compiler.cpu.runtime import CpuExecutable, cpu_machine
from tunewright.compiler.device import Device
from tunewright.compiler.dtypes import DType
from tunewright.compiler.errors import InputError, unknown_name
from tunewright.compiler.llvm.machine import Machine
from tunewright.compiler.lowering import lower
from tunewright.compiler.schedule import Schedule
from tunewright.compiler.schedule.loop_steps import MAX_THREADS
from tunewright.compiler.signature import Signature
from tunewright.compiler.target import Binary, Executable, Target

Caches: TypeAlias = tuple[int, int, int]  # the bytes of data that each level holds


@dataclass(frozen=True)
class InstructionSet:
    name: str
    architecture: str
    vector_bytes: int
    registers: int
    features: frozenset[str]  # all that a kernel may use, so all that a CPU needs to run it
    usual_caches: Caches

    @property
    def has_fma(self) -> bool:
        return not self.features.isdisjoint({"fma", "neon"})


_SSE4 = frozenset({"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"})
_AVX2 = _SSE4 | {"avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt"}
_AVX512 = _AVX2 | {"avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl"}
_NEON = frozenset({"neon", "fp-armv8"})
_SMALL_CACHES = (2**15, 2**19, 2**25)
_LARGE_CACHES = (2**15, 2**20, 2**25)
INSTRUCTION_SETS = {  # the best first
    isa.name: isa
    for isa in (
        InstructionSet("avx512-vnni", "x86_64", 64, 32, _AVX512 | {"avx512vnni"}, _LARGE_CACHES),
        InstructionSet("avx512", "x86_64", 64, 32, _AVX512, _LARGE_CACHES),
        InstructionSet("avx2-vnni", "x86_64", 32, 16, _AVX2 | {"avxvnni"}, _LARGE_CACHES),
        InstructionSet("avx2", "x86_64", 32, 16, _AVX2, _SMALL_CACHES),
        InstructionSet("sse4", "x86_64", 16, 16, _SSE4, _SMALL_CACHES),
        InstructionSet("neon-dotprod", "aarch64", 16, 32, _NEON | {"dotprod"}, _LARGE_CACHES),
        InstructionSet("neon", "aarch64", 16, 32, _NEON, _SMALL_CACHES),
    )
}


@dataclass(frozen=True)
class CpuTarget(Target):
    family = "cpu"

    isa: InstructionSet
    model: str  # it ends in LLVM's name for the core
    caches: Caches
    threads: int
    winograd: bool = True

    @classmethod
    def of_host(cls) -> Self:
        return cls(best_instruction_set(), host.model(), host.caches(), _host_threads())

    @classmethod
    def named(cls, name: str) -> Self:
        """The usual machine with that instruction set. It runs here, if this CPU has the set."""
        isa = _instruction_set(name)
        model = "generic" if missing_features(isa) else host.model()
        return cls(isa, model, isa.usual_caches, _host_threads())

    @classmethod
    def described(cls, device: Device) -> Self:
        isa = _instruction_set(device.isa)
        if not 1 <= device.threads <= MAX_THREADS:
            raise InputError(f"a target has 1 to {MAX_THREADS} threads, not {device.threads}")
        unrecorded = host.caches() if device.model == host.model() else isa.usual_caches
        return cls(isa, device.model, device.caches or unrecorded, device.threads, device.winograd)

    @property
    def device(self) -> Device:
        isa = self.isa
        return Device(
            "cpu", self.model, isa.name, self.threads, self.winograd,
            self.caches, isa.vector_bytes, isa.registers,
        )  # fmt: skip

    @property
    def core(self) -> str:
        """What LLVM tunes the code for. A log's text must not reach the IR as it is."""
        name = self.model.rpartition(" ")[2]
        return name if re.fullmatch(r"[a-z][a-z0-9_-]*", name) else "generic"

    @property
    def most_threads(self) -> int:
        return self.threads

    @property
    def dot_bits(self) -> int:
        """The width of the integers whose products one instruction sums into 32 bits."""
        return 8 if "dotprod" in self.isa.features else 16

    def lanes(self, dtype: DType) -> int:
        return self.isa.vector_bytes // dtype.itemsize

    def llvm_ir(self, schedule: Schedule) -> str:
        return emit_program(lower(schedule, self.isa.has_fma), self)[0]

    def assembly(self, schedule: Schedule) -> str:
        return self.machine.assembly(self.llvm_ir(schedule))

    def compile(self, schedule: Schedule) -> Binary:
        program = lower(schedule, self.isa.has_fma)
        text, scratch_bytes = emit_program(program, self)
        read = tuple(buffer in program.read_by_run for buffer in schedule.graph.inputs)
        return Binary(self.machine.object_code(text), scratch_bytes, program.prepared.size, read)

    def check_runnable(self) -> None:
        if missing := missing_features(self.isa):
            raise InputError(
                f"this CPU cannot run {self.isa.name} code: it lacks {', '.join(sorted(missing))}"
            )

    def load(self, binary: Binary, signature: Signature) -> Executable:
        self.check_runnable()
        return CpuExecutable(binary, signature)

    @property
    def machine(self) -> Machine:
        return cpu_machine(self.isa.architecture)


def missing_features(isa: InstructionSet) -> frozenset[str]:
    return (
        isa.features - host.features() if isa.architecture == platform.machine() else isa.features
    )


@cache
def best_instruction_set() -> InstructionSet:
    for isa in INSTRUCTION_SETS.values():
        if not missing_features(isa):
            return isa
    raise InputError("tunewright needs an x86-64 CPU with SSE4.2, or an AArch64 one")


def _instruction_set(name: str) -> InstructionSet:
    if name not in INSTRUCTION_SETS:
        raise InputError(unknown_name("instruction set", name, INSTRUCTION_SETS))
    return INSTRUCTION_SETS[name]


def _host_threads() -> int:
    return min(host.threads(), MAX_THREADS)
