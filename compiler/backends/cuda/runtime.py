"""Kernels on a card. Device arrays are used where they are, and NumPy's are copied."""

import math
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tunewright.compiler.backends.cuda.driver import driver
from tunewright.compiler.backends.cuda.emitter import VECTOR_BYTES
from tunewright.compiler.backends.target import Binary, Entry, Executable, Launch, Packed, Timer
from tunewright.compiler.errors import ArgumentTypeError, InputError
from tunewright.compiler.ir.dtypes import Array
from tunewright.compiler.runtime.arrays import check_written_in_place, is_torch, resolved
from tunewright.compiler.runtime.signature import Parameter, Signature, are_ready

_DEFAULT_STREAMS = (None, 0, 1)  # as __cuda_array_interface__ and PyTorch number the legacy one


class CudaExecutable(Executable):
    def __init__(self, binary: Binary, signature: Signature) -> None:
        self._driver = driver()
        self._binary = binary
        self._signature = signature
        self._lock = threading.Lock()  # two calls share scratch, so their launches must not mix
        launches = (*binary.prepare_launches, *binary.run_launches)
        with self._driver.current():
            self._launch = self._driver.launcher(
                binary.code, launches, sum(map(len, signature)) + 2
            )
            self._scratch = self._driver.allocate(binary.scratch_bytes)

    def accepts(self, array: object) -> bool:
        return hasattr(array, "__cuda_array_interface__")

    def entry(self) -> Entry:
        with self._driver.current():
            prepared = self._driver.allocate(self._binary.prepared_bytes)
        return _Call(
            self, (*self._binary.prepare_launches, *self._binary.run_launches), {}, prepared
        )

    def pack(self, constants: Sequence[Any]) -> Packed:
        inputs, outputs = self._signature
        binary = self._binary
        with self._driver.current():
            copies = {
                position: self._own_copy(inputs[position], array)
                for position, array in zip(self._signature.const_positions, constants)
            }
            prepared = self._driver.allocate(binary.prepared_bytes)
            self._driver.fill(prepared, 0, binary.prepared_bytes)
            addresses = [int(copies.get(n, 0)) for n in range(len(inputs) + len(outputs))]
            self.enqueue(binary.prepare_launches, addresses, prepared)
            self._driver.synchronize()
        return Packed(prepared, {n: copy for n, copy in copies.items() if binary.read_by_run[n]})

    def bound_entry(self, packed: Packed) -> Entry:
        held = {n: packed.copies.get(n, 0) for n in self._signature.const_positions}
        return _Call(self, self._binary.run_launches, held, packed.prepared)

    def download(self, packed: Packed) -> Packed:
        def fetched(memory: Any, size: int) -> Array:
            array = np.empty(size, np.uint8)
            self._driver.download(memory, array)
            return array

        inputs = self._signature.inputs
        with self._driver.current():
            copies = {n: fetched(copy, inputs[n].nbytes) for n, copy in packed.copies.items()}
            return Packed(fetched(packed.prepared, self._binary.prepared_bytes), copies)

    def upload(self, packed: Packed) -> Packed:
        with self._driver.current():
            return packed.converted(self._driver.upload)

    def poison_scratch(self) -> None:
        with self._driver.current():
            self._driver.fill(self._scratch, 0xFF, self._binary.scratch_bytes)

    def timer(self, entry: Entry, inputs: Sequence[Array], outputs: Sequence[Array]) -> Timer:
        """By events, with the arrays already on the device."""
        assert isinstance(entry, _Call)
        with self._driver.current():
            memories = [self._driver.upload(array) for array in (*inputs, *outputs)]

        def repeat(calls: int) -> None:
            addresses = [int(memory) for memory in memories]
            for _ in range(calls):
                entry.enqueue(addresses)

        def seconds(calls: int) -> float:
            with self._driver.current():
                return self._driver.seconds(lambda: repeat(calls))

        return seconds

    def enqueue(self, launches: Sequence[Launch], addresses: Sequence[int], prepared: Any) -> None:
        with self._lock:
            for launch in launches:
                self._launch(launch, [*addresses, int(prepared), int(self._scratch)])

    @property
    def signature(self) -> Signature:
        return self._signature

    def _own_copy(self, parameter: Parameter, array: Any) -> Any:
        if not self.accepts(array):
            return self._driver.upload(array)
        dense = _dense(parameter, array)
        self._driver.synchronize()
        return self._driver.copy(_address(dense), parameter.nbytes)


class _Call:
    def __init__(
        self,
        executable: CudaExecutable,
        launches: Sequence[Launch],
        held: Mapping[int, Any],
        prepared: Any,
    ) -> None:
        self._executable = executable
        self._launches = launches
        self._held = held
        self._prepared = prepared
        inputs, self._outputs = executable.signature
        self._inputs = [parameter for n, parameter in enumerate(inputs) if n not in held]

    def __call__(self, given: tuple[Any, ...], out: tuple[Any, ...] | None) -> Any:
        is_resident = self._executable.accepts
        if not are_ready(self._inputs, given, self._outputs, out, is_resident):
            return NotImplemented
        example = next(filter(is_resident, given), None)
        results = out or tuple(_empty(parameter, example) for parameter in self._outputs)
        parameters = [*self._inputs, *self._outputs]
        arrays = [
            _dense(parameter, array) if is_resident(array) else array
            for parameter, array in zip(parameters, (*given, *results))
        ]
        _check_outputs(parameters, (*given, *results), arrays, len(given))
        self._run(arrays[: len(given)], results)
        return results if len(results) > 1 else results[0]

    def _run(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        is_resident = self._executable.accepts
        card = driver()
        streams = map(_stream, filter(is_resident, (*inputs, *outputs)))
        # pycuda cannot launch in another library's stream, so such a stream is waited for.
        waits = any(stream not in _DEFAULT_STREAMS for stream in streams)
        with card.current():
            if waits:
                card.synchronize()
            read = [_address(x) if is_resident(x) else card.upload(x) for x in inputs]
            written = [_address(x) if is_resident(x) else card.allocate(x.nbytes) for x in outputs]
            self.enqueue([int(memory) for memory in (*read, *written)])
            for output, memory in zip(outputs, written):
                if not is_resident(output):
                    card.download(memory, output)
            if waits:
                card.synchronize()

    def enqueue(self, addresses: Sequence[int]) -> None:
        rest = iter(addresses)
        count = len(addresses) + len(self._held)
        merged = [int(self._held[n]) if n in self._held else next(rest) for n in range(count)]
        self._executable.enqueue(self._launches, merged, self._prepared)


def _address(array: Any) -> int:
    return int(array.__cuda_array_interface__["data"][0])


def _stream(array: Any) -> int | None:
    if is_torch(array):
        return int(sys.modules["torch"].cuda.current_stream(array.device).cuda_stream)
    stream: int | None = array.__cuda_array_interface__.get("stream")
    return stream


def _dense(parameter: Parameter, array: Any) -> Any:
    """The array itself if it is row-major and aligned, and otherwise a copy by its own library."""
    array = resolved(array, parameter.name)
    interface = array.__cuda_array_interface__
    dtype = np.dtype(interface["typestr"])
    shape = tuple(interface["shape"])
    parameter.check(dtype, shape)
    number = (
        array.device.index if is_torch(array) else getattr(getattr(array, "device", None), "id", 0)
    )
    if number:
        raise InputError(
            f"{parameter.name} is on device {number}; "
            "kernels run on the first in CUDA_VISIBLE_DEVICES"
        )
    dense = (dtype.itemsize * math.prod(shape[n + 1 :]) for n in range(len(shape)))
    is_dense = all(n < 2 or a == b for n, a, b in zip(shape, interface.get("strides") or (), dense))
    if is_dense and _address(array) % VECTOR_BYTES == 0:
        return array
    if is_torch(array):
        return array.clone(memory_format=sys.modules["torch"].contiguous_format)
    return array.copy(order="C")


def _empty(parameter: Parameter, example: Any) -> Any:
    """In the library of the first device array among the inputs."""
    if example is None:
        return np.empty(parameter.shape, parameter.dtype)
    if is_torch(example):
        return example.new_empty(
            parameter.shape, dtype=getattr(sys.modules["torch"], parameter.dtype.name)
        )
    library = sys.modules[type(example).__module__.partition(".")[0]]
    if not hasattr(library, "empty"):
        raise ArgumentTypeError(f"with arrays of {library.__name__}, give the outputs as out=")
    return library.empty(parameter.shape, parameter.dtype)


def _check_outputs(
    parameters: Sequence[Parameter], given: Sequence[Any], dense: Sequence[Any], inputs: int
) -> None:
    spans: list[tuple[str, range]] = []
    for number, (parameter, array, used) in enumerate(zip(parameters, given, dense)):
        if not hasattr(array, "__cuda_array_interface__") or not parameter.nbytes:
            continue
        span = range(_address(used), _address(used) + parameter.nbytes)
        if number >= inputs:
            check_written_in_place(array, parameter.name)
            if used is not array or array.__cuda_array_interface__["data"][1]:
                raise InputError(
                    f"{parameter.name} must be writable, "
                    f"contiguous and aligned to {VECTOR_BYTES} bytes"
                )
            for name, other in spans:
                if other.start < span.stop and span.start < other.stop:
                    raise InputError(f"{parameter.name} overlaps {name}")
        spans.append((parameter.name, span))
