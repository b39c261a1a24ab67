"""A kernel as an object file and a C header, with the thread pool inside."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from tunewright.compiler.backends.cpu.emitter import Processor, emit_program
from tunewright.compiler.backends.cpu.instruction_sets import InstructionSet
from tunewright.compiler.backends.cpu.runtime import cpu_machine, support_ir
from tunewright.compiler.backends.device import Device
from tunewright.compiler.graph.definitions import unused_name
from tunewright.compiler.ir.dtypes import BOOL, F16, F32, F64, type_text
from tunewright.compiler.lowering import lower
from tunewright.compiler.runtime.signature import Parameter, Signature
from tunewright.compiler.schedule import Schedule

_C_TYPES = {BOOL: "uint8_t", F16: "uint16_t", F32: "float", F64: "double"}
# Compilers' own test also asks whether the system saves the registers; older ones lack these names.
_CPUID_BITS = {"f16c": "1, 0, 2, 29", "lzcnt": "0x80000001, 0, 2, 5", "avxvnni": "7, 1, 0, 4"}
_HARDWARE_CAPABILITIES = {"fp-armv8": 0, "neon": 1, "dotprod": 20}
_CPUID = """\
#include <cpuid.h>
#ifndef TUNEWRIGHT_CPUID
#define TUNEWRIGHT_CPUID
static inline int tunewright_cpuid(unsigned leaf, unsigned subleaf, int word, int bit) {
  unsigned r[4];
  return __get_cpuid_count(leaf, subleaf, r, r + 1, r + 2, r + 3) && (r[word] >> bit & 1);
}
#endif"""


class _Function(NamedTuple):
    suffix: str
    inner: str
    arguments: Sequence[int]  # which of the inputs and outputs it takes
    prepared: str  # the C type of its last parameter, if it takes the prepared memory
    remark: str


def export_files(
    schedule: Schedule, processor: Processor, device: Device, name: str, title: str
) -> dict[str, bytes]:
    """The files, by their names. `name` is a C identifier."""
    signature = Signature.of(schedule.graph)
    program = lower(schedule, processor.isa.has_fma)
    kernel, scratch_bytes = emit_program(program, processor, "internal")
    parameters, inputs = (*signature.inputs, *signature.outputs), len(signature.inputs)
    constants = [n for n, parameter in enumerate(parameters) if parameter.const]
    everything = range(len(parameters))
    functions = [_Function("", "whole", everything, "", "Does all the work.")]
    if program.prepared.size:
        later = [
            n
            for n in everything
            if n not in constants or program.arguments[n] in program.read_by_run
        ]
        size = f"{name.upper()}_PREPARED_BYTES"
        functions += [
            _Function(
                "_prepare",
                "prepare",
                constants,
                "void *",
                f"Packs the const inputs, once, into {size} bytes aligned to 64.",
            ),
            _Function(
                "_run", "run", later, "const void *", "The rest of the work, on what was packed."
            ),
        ]
    wrappers = [
        _wrapper(name, f, len(parameters), scratch_bytes + program.prepared.size * (not f.prepared))
        for f in functions
    ]
    kernel = re.sub(r"^declare .*@tunewright_parallel.*$", "", kernel, flags=re.MULTILINE)
    text = "\n".join([kernel, *wrappers, support_ir(processor.isa.architecture)])

    names: list[str] = []
    for number, parameter in enumerate(parameters):
        plain = re.sub(r"[^A-Za-z0-9]+", "_", parameter.name).strip("_")
        names.append(unused_name(f"in_{plain}" if number < inputs else plain, names))
    declared = [
        f"{'const ' * (n < inputs)}{_c_type(p)} *{names[n]}" for n, p in enumerate(parameters)
    ]
    lines = [
        f"/* {_comment(title)}",
        f" * Made by tunewright for {_comment(str(device))}. Link with {name}.o and -pthread.",
        " * Arrays are dense and row-major, and an output overlaps no other:",
        *(f" *   {own}: {type_text(p.dtype, p.shape)}" for own, p in zip(names, parameters)),
        " * Each function returns 0, or -1 if there is no memory for its scratch space. */",
        f"#ifndef {name.upper()}_H\n#define {name.upper()}_H\n#include <stdint.h>",
        *_support_test(name, processor.isa),
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        f"#define {name.upper()}_PREPARED_BYTES {program.prepared.size}",
    ]
    for function in functions:
        listed = [
            *(declared[n] for n in function.arguments),
            *[f"{function.prepared}prepared"] * bool(function.prepared),
        ]
        lines += [f"/* {function.remark} */", f"int {name}{function.suffix}({', '.join(listed)});"]
    lines.append("#ifdef __cplusplus\n}\n#endif\n#endif\n")
    return {
        f"{name}.o": cpu_machine(processor.isa.architecture).object_code(text),
        f"{name}.h": "\n".join(lines).encode(),
    }


def _c_type(parameter: Parameter) -> str:
    return _C_TYPES.get(parameter.dtype, f"{parameter.dtype.name}_t")


def _comment(text: str) -> str:
    """One line of ASCII that cannot end the comment, or start another, or form a trigraph."""
    return re.sub(r"(?<=[*/?\\])(?=[*/?]|$)", " ", json.dumps(text)[1:-1])


def _wrapper(name: str, function: _Function, count: int, scratch_bytes: int) -> str:
    parameters = [f"ptr %argument{n}" for n in function.arguments] + ["ptr %prepared"] * bool(
        function.prepared
    )
    stores = (
        f"  %slot{n} = getelementptr ptr, ptr %arguments, i64 {n}\n  store ptr %argument{n}, "
        f"ptr %slot{n}"
        for n in function.arguments
    )
    prepared = "%prepared" if function.prepared else "null"
    return "\n".join(
        [
            f"define i32 @{name}{function.suffix}({', '.join(parameters)}) nounwind {{",
            f"  %arguments = alloca [{count} x ptr]",
            *stores,
            f"  %scratch = call ptr @tunewright_scratch(i64 {scratch_bytes})",
            "  %failed = icmp eq ptr %scratch, null",
            "  br i1 %failed, label %fail, label %work",
            f"work:\n  call void @{function.inner}(ptr %arguments, ptr {prepared}, ptr %scratch)",
            "  ret i32 0\nfail:\n  ret i32 -1\n}",
        ]
    )


def _support_test(name: str, isa: InstructionSet) -> list[str]:
    features = sorted(isa.features)
    if isa.architecture == "aarch64":
        preamble = "#include <sys/auxv.h>"
        tests = [
            f"(getauxval(AT_HWCAP) >> {_HARDWARE_CAPABILITIES[feature]} & 1)"
            for feature in features
        ]
    else:
        preamble = _CPUID
        tests = [
            f"tunewright_cpuid({_CPUID_BITS[feature]})"
            if feature in _CPUID_BITS
            else f'__builtin_cpu_supports("{feature}")'
            for feature in features
        ]
    joined = "\n      && ".join(tests)
    return [
        preamble,
        "/* Whether this CPU has the instructions that the kernel uses. */",
        f"static inline int {name}_supported(void) {{\n  return {joined};\n}}",
    ]
