"""Targets by name: `cpu`, `cpu:avx2`, `cpu,threads=4,winograd=off`, `cuda:sm_90`, `cuda-sim`."""

from dataclasses import replace

from tunewright.compiler.cpu import host
from tunewright.compiler.cpu.target import CpuTarget
from tunewright.compiler.cuda.target import DEFAULT_ARCHITECTURE, CudaTarget, SimulatedTarget
from tunewright.compiler.device import Device
from tunewright.compiler.errors import ArgumentTypeError, InputError, unknown_name
from tunewright.compiler.schedule.loop_steps import MAX_THREADS
from tunewright.compiler.target import Target

_KINDS = ["cpu", "cuda", "cuda-sim"]


def target_for(device: Device) -> Target | None:
    """The target, if this machine is such a device."""
    try:
        (target := as_target(device.spec)).check_runnable()
    except InputError:
        return None
    has_threads = device.kind != "cpu" or device.threads <= host.threads()
    return target if target.device == device and has_threads else None


def as_target(spec: str | Target) -> Target:
    if isinstance(spec, Target):
        return spec
    if not isinstance(spec, str):
        raise ArgumentTypeError(f"target must be a name such as 'cpu', not {spec!r}")
    name, *options = (part.strip() for part in spec.split(","))
    kind, _, isa = name.partition(":")
    if kind not in _KINDS:
        raise InputError(unknown_name("target", kind, _KINDS))
    if kind != "cpu":
        if options:
            raise InputError(f"the target {kind} takes no options, and has {options[0]!r}")
        return (
            CudaTarget.named(isa)
            if kind == "cuda"
            else SimulatedTarget(isa or DEFAULT_ARCHITECTURE)
        )
    target = CpuTarget.named(isa)
    for option in options:
        match option.split("="):
            case ["threads", count] if count.isdecimal() and 1 <= int(count) <= MAX_THREADS:
                target = replace(target, threads=int(count))
            case ["winograd", "on" | "off" as state]:
                target = replace(target, winograd=state == "on")
            case _:
                raise InputError(
                    f"the target option {option!r} must be threads=1 to {MAX_THREADS}, "
                    "or winograd=on or off"
                )
    return target
