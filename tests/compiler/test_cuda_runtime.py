"""What is done around a launch, against a stand-in for pycuda whose card is the host's memory."""

import ctypes
import os
import pickle
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import tunewright as tw
from tunewright.compiler.backends.cpu.runtime import aligned_bytes, aligned_copy
from tunewright.compiler.backends.cuda.driver import driver

SUBTRACT = "subtract(f32[8], const(f32[8]))"


class Memory:
    def __init__(self, size):
        self.bytes = aligned_bytes(size)

    def __int__(self):
        return self.bytes.ctypes.data


class Card:
    """Every kernel that it launches does SUBTRACT."""

    Error = RuntimeError

    def __init__(self):
        self.events = []
        self.contexts = []
        self.Context = SimpleNamespace(pop=self.contexts.pop, synchronize=lambda: self.note("wait"))

    def note(self, event):
        assert self.contexts, f"{event} outside the context"
        self.events.append(event)

    def init(self):
        """There is a device."""

    def Device(self, _):
        context = SimpleNamespace(push=lambda: self.contexts.append(1))
        return SimpleNamespace(
            name=lambda: "Card",
            compute_capability=lambda: (8, 7),
            pci_bus_id=lambda: "0",
            retain_primary_context=lambda: context,
        )

    def mem_alloc(self, size):
        assert self.contexts
        return Memory(size)

    def memcpy_htod(self, memory, array):
        self.note("upload")
        ctypes.memmove(int(memory), array.ctypes.data, array.nbytes)

    def memcpy_dtoh(self, array, memory):
        self.note("download")
        ctypes.memmove(array.ctypes.data, int(memory), array.nbytes)

    def memcpy_dtod(self, memory, address, size):
        ctypes.memmove(int(memory), address, size)

    def memset_d8(self, memory, byte, size):
        ctypes.memset(int(memory), byte, size)

    def module_from_buffer(self, ptx):
        def function(name):
            assert f".entry {name}(".encode() in ptx
            return SimpleNamespace(prepare=lambda _: SimpleNamespace(prepared_call=self.launch))

        return SimpleNamespace(get_function=function)

    def launch(self, grid, block, a, b, out, prepared, scratch):
        self.note("launch")
        floats_at(out)[:] = floats_at(a) - floats_at(b)


def floats_at(address):
    return np.frombuffer((ctypes.c_float * 8).from_address(address), "f")


class DeviceArray:
    def __init__(self, array, stream=None):
        self.array = array
        self.__cuda_array_interface__ = array.__array_interface__ | {"stream": stream}

    def copy(self, order):
        return DeviceArray(aligned_copy(self.array))


@pytest.fixture
def card(monkeypatch):
    monkeypatch.setitem(sys.modules, "pycuda", SimpleNamespace())
    stand_in = Card()
    monkeypatch.setitem(sys.modules, "pycuda.driver", stand_in)
    driver.cache_clear()
    yield stand_in
    driver.cache_clear()
    assert not stand_in.contexts, "a context left pushed would abort the process"


@pytest.fixture
def arrays():
    return [aligned_copy(np.arange(8, dtype="f") * scale) for scale in (5, 2, 0)]


def test_numpy_arrays_are_copied_and_bound_ones_only_once(card, arrays):
    a, b, _ = arrays
    kernel = tw.build(SUBTRACT, "cuda")
    assert (kernel.target.device.model, kernel.target.device.isa) == ("Card", "sm_86")
    assert kernel(a, b).tolist() == (a - b).tolist()
    bound = kernel.bind(b)
    expected = (a - b).tolist()
    b[:] = 0
    card.events.clear()
    assert bound(a).tolist() == expected
    assert card.events == ["upload", "launch", "download"]


@pytest.mark.parametrize(("stream", "events"), [(1, ["launch"]), (77, ["wait", "launch", "wait"])])
def test_device_arrays_stay_where_they_are_and_in_order(card, arrays, stream, events):
    a, b, out = (DeviceArray(array, stream) for array in arrays)
    assert tw.build(SUBTRACT, "cuda")(a, b, out=out) is out
    assert out.array.tolist() == (a.array - b.array).tolist()
    assert card.events == events


def test_a_strided_device_array_gives_the_right_result(card, arrays):
    a, b, out = arrays
    tw.build(SUBTRACT, "cuda")(DeviceArray(a[::-1]), DeviceArray(b), out=DeviceArray(out))
    assert out.tolist() == (a[::-1] - b).tolist()


def test_bad_device_arrays_launch_nothing(card, arrays):
    a, b, out = map(DeviceArray, arrays)
    kernel = tw.build(SUBTRACT, "cuda")
    frozen = aligned_copy(out.array)
    frozen.flags.writeable = False
    unaligned = aligned_bytes(36)[4:].view("f")
    elsewhere = DeviceArray(out.array)
    elsewhere.device = SimpleNamespace(id=1)
    for wrong, message in [
        (a, "overlaps lhs"),
        (DeviceArray(out.array[::-1]), "contiguous"),
        (DeviceArray(frozen), "writable"),
        (DeviceArray(unaligned), "aligned to 16"),
        (elsewhere, "is on device 1"),
    ]:
        with pytest.raises(tw.InputError, match=message):
            kernel(a, b, out=wrong)
    with pytest.raises(tw.InputError, match=r"must be f32\[8\]"):
        kernel(DeviceArray(a.array[:4]), b, out=out)
    assert card.events == []


def test_an_output_may_touch_an_input_but_not_overlap_it(card, arrays):
    memory = aligned_copy(np.arange(16, dtype="f"))
    a = DeviceArray(memory[:8])
    b = DeviceArray(arrays[1])
    kernel = tw.build(SUBTRACT, "cuda")
    with pytest.raises(tw.InputError, match="overlaps"):
        kernel(a, b, out=DeviceArray(memory[4:12]))
    kernel(a, b, out=DeviceArray(memory[8:]))
    assert memory[8:].tolist() == (a.array - b.array).tolist()


def test_a_new_output_is_made_by_the_library_of_the_inputs(card, arrays, monkeypatch):
    a, b, _ = arrays
    library = ModuleType("device_library")
    monkeypatch.setitem(sys.modules, library.__name__, library)
    monkeypatch.setattr(DeviceArray, "__module__", f"{library.__name__}.core")
    kernel = tw.build(SUBTRACT, "cuda")
    with pytest.raises(tw.InputError, match="give the outputs as out="):
        kernel(a, DeviceArray(b))
    library.empty = lambda shape, dtype: DeviceArray(aligned_copy(np.zeros(shape, dtype)))
    assert kernel(a, DeviceArray(b)).array.tolist() == (a - b).tolist()
    assert card.events == ["upload", "launch"]


def test_kernels_and_bound_kernels_can_be_pickled(card, arrays):
    a, b, _ = arrays
    kernel = tw.build(SUBTRACT, "cuda")
    again, bound = pickle.loads(pickle.dumps([kernel, kernel.bind(DeviceArray(b))]))
    assert again(a, b).tolist() == bound(a).tolist() == (a - b).tolist()


def test_masks_are_refused(card, arrays):
    a, b, out = map(DeviceArray, arrays)
    kernel = tw.build(SUBTRACT, "cuda")
    on_device = DeviceArray(aligned_copy(a.array))
    on_device.__cuda_array_interface__["mask"] = DeviceArray(a.array > 0)
    for masked in (on_device, np.ma.masked_equal(a.array.copy(), 0)):
        with pytest.raises(tw.InputError, match="mask"):
            kernel(masked, b, out=out)
        with pytest.raises(tw.InputError, match="mask"):
            kernel(a, b, out=masked)
        with pytest.raises(tw.InputError, match="mask"):
            kernel.bind(masked)
    assert card.events == []


def test_a_lazily_negated_device_tensor(card, arrays, monkeypatch):
    torch = pytest.importorskip("torch")

    class DeviceTensor(torch.Tensor):
        @property
        def __cuda_array_interface__(self):
            return {"typestr": "<f4", "shape": self.shape, "data": (self.data_ptr(), False)}

    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=0))
    a, b, out = arrays
    negated = torch.from_numpy(b).as_subclass(DeviceTensor)._neg_view()
    kernel = tw.build(SUBTRACT, "cuda")
    assert kernel(a, negated, out=out).tolist() == kernel.bind(negated)(a).tolist()
    assert out.tolist() == (a + b).tolist()
    with pytest.raises(tw.InputError, match="cannot be written in place"):
        kernel(a, a, out=negated)


def test_a_forked_child_is_refused_before_it_waits_for_a_lock(card, arrays, monkeypatch):
    a, b, _ = arrays
    kernel = tw.build(SUBTRACT, "cuda")
    monkeypatch.setattr(os, "getpid", os.getppid)
    with pytest.raises(tw.InputError, match="spawn"):
        kernel(a, b)
    assert card.events == []


@pytest.mark.parametrize(
    ("module", "message"), [("pycuda", "`cuda` extra"), ("pycuda.driver", "no NVIDIA driver")]
)
def test_a_missing_part_is_named(card, monkeypatch, module, message):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(tw.InputError, match=message):
        tw.build(SUBTRACT, "cuda")


def test_a_missing_device_is_named(card):
    def init():
        raise card.Error("no CUDA-capable device is detected")

    card.init = init
    with pytest.raises(tw.InputError, match="no usable CUDA device"):
        tw.build(SUBTRACT, "cuda")
