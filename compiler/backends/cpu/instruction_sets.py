"""The instruction sets that kernels are compiled for."""

import platform
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

from tunewright.compiler.backends.cpu import host
from tunewright.compiler.errors import InputError, unknown_name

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

    @property
    def llvm_features(self) -> str:
        return ",".join(f"+{feature}" for feature in sorted(self.features))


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


def missing_features(isa: InstructionSet) -> frozenset[str]:
    """Those that this machine lacks."""
    if isa.architecture != platform.machine():
        return isa.features
    return isa.features - host.features()


@cache
def best_instruction_set() -> InstructionSet:
    for isa in INSTRUCTION_SETS.values():
        if not missing_features(isa):
            return isa
    raise InputError("tunewright needs an x86-64 CPU with SSE4.2, or an AArch64 one")


def instruction_set_named(name: str) -> InstructionSet:
    if name not in INSTRUCTION_SETS:
        raise InputError(unknown_name("instruction set", name, INSTRUCTION_SETS))
    return INSTRUCTION_SETS[name]
