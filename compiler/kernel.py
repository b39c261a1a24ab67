"""Compiled kernels, as Python callables."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tunewright.compiler.dtypes import Array
from tunewright.compiler.errors import ArgumentTypeError, InputError
from tunewright.compiler.saved import Provenance, Saved
from tunewright.compiler.signature import Parameter, Signature
from tunewright.compiler.target import Binary, Entry, Executable, Target
from tunewright.compiler.targets import as_target


@dataclass(eq=False, repr=False, slots=True)
class BoundKernel:
    """Call it with one array per input. Returns an array, or a tuple of several."""

    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    executable: Executable
    entry: Entry

    def __call__(self, *arrays: Any, out: Any = None) -> Any:
        result = self.entry(arrays, out if out is None or type(out) is tuple else (out,))
        return self._convert_and_call(arrays, out) if result is NotImplemented else result

    def _convert_and_call(self, arrays: Sequence[Any], out: Any) -> Any:
        given = self._checked(self.inputs, arrays, "the kernel")
        inputs = tuple(map(_dense, given))
        if out is None:
            return self.entry(inputs, None)
        wanted = tuple(out) if isinstance(out, tuple | list) else (out,)
        targets = self._checked(self.outputs, wanted, "out=")
        others = list(zip(self.inputs, given))
        for parameter, target, original in zip(self.outputs, targets, wanted):
            if isinstance(target, np.ndarray):
                _check_writable(parameter, target, original, others)
            others.append((parameter, target))
        outputs = tuple(map(_dense, targets))
        self.entry(inputs, outputs)
        for target, output in zip(targets, outputs):
            if isinstance(target, np.ndarray) and not np.may_share_memory(target, output):
                target[...] = output
        return wanted if len(wanted) > 1 else wanted[0]

    def _checked(self, wanted: Sequence[Parameter], given: Sequence[Any], taker: str) -> list[Any]:
        if len(given) != len(wanted):
            names = ", ".join(parameter.name for parameter in wanted)
            raise ArgumentTypeError(
                f"{taker} takes {len(wanted)} array{'s' * (len(wanted) != 1)} ({names}), "
                f"not {len(given)}"
            )
        accepts = self.executable.accepts
        return [x if accepts(x) else _as_array(p, x) for p, x in zip(wanted, given)]


@dataclass(eq=False, repr=False, slots=True, init=False)
class Kernel(BoundKernel):
    """A compiled task. Call it with one array per placeholder, in order."""

    target: Target
    binary: Binary
    provenance: Provenance

    def __init__(
        self,
        target: Target,
        signature: Signature,
        binary: Binary,
        provenance: Provenance | None = None,
    ) -> None:
        executable = target.load(binary, signature)
        BoundKernel.__init__(self, *signature, executable, executable.entry())
        self.target, self.binary, self.provenance = target, binary, provenance or Provenance()

    @property
    def origin(self) -> str:
        """One of "tuned", "nearest", "default" and "given"."""
        return self.provenance.origin

    @property
    def config(self) -> dict[str, Any]:
        return dict(self.provenance.config)

    def explain(self) -> str:
        """Which record the config came from, or why none was used."""
        return self.provenance.explanation

    def bind(self, *constants: Any) -> BoundKernel:
        """Pack the const inputs once, into a copy. The result takes only the other inputs."""
        given = self._checked([p for p in self.inputs if p.const], constants, "bind")
        entry = self.executable.bind([_dense(array) for array in given])
        rest = tuple(parameter for parameter in self.inputs if not parameter.const)
        return BoundKernel(rest, self.outputs, self.executable, entry)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the compiled code to a file that `tw.load` reads."""
        signature = Signature(self.inputs, self.outputs)
        Saved(self.target.device, signature, self.binary, self.provenance).write(Path(path))

    def __repr__(self) -> str:
        return f"<Kernel for {self.target.device}, {self.origin}>"


def load(path: str | os.PathLike[str]) -> Kernel:
    """A kernel that was saved. The file holds machine code, so load only those that you trust."""
    device, signature, binary, provenance = Saved.read(Path(path))
    target = as_target(device.spec)
    if device.kind == "cuda-sim" and target.device != device:
        raise InputError(f"{path} was built for the {device.model}, which this CPU is not")
    return Kernel(target, signature, binary, provenance)


def as_numpy(value: Any, name: str) -> Array:
    """A view of a NumPy array, or of anything in this machine's memory that speaks DLPack."""
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return np.asarray(value)
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError) as error:
        raise ArgumentTypeError(f"{name} cannot be used as an array: {error}") from None


def _as_array(parameter: Parameter, value: Any) -> Array:
    array = as_numpy(value, parameter.name)
    parameter.check(array.dtype, array.shape)
    return array.view(parameter.dtype)  # native code knows the dtype by its address


def _dense(array: Any) -> Any:
    # An empty array may point into another one, which would look like an overlap.
    if isinstance(array, np.ndarray):
        return np.require(array, requirements=["C", "A"]) if array.size else array.copy()
    return array


def _check_writable(
    parameter: Parameter, target: Array, original: Any, others: list[tuple[Parameter, Any]]
) -> None:
    if not hasattr(original, "__dlpack__"):
        raise ArgumentTypeError(f"{parameter.name} must be an array, not {type(original).__name__}")
    if not target.flags.writeable:
        raise InputError(f"{parameter.name} is read-only")
    for other, array in others:
        if isinstance(array, np.ndarray) and np.shares_memory(target, array):
            raise InputError(f"{parameter.name} overlaps {other.name}")
