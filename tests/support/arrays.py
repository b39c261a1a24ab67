"""Arrays for tests: awkward values, and memory that faults when it is overrun."""

import ctypes
import mmap

import numpy as np

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS]


def edge_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 5.3, 7, 88, 1000, 60000, np.inf]
        sizes += [info.max, info.smallest_normal, info.smallest_subnormal]
        return np.array([*sizes, *(-size for size in sizes[1:]), -0.0, np.nan], dtype)
    info = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, 8, 31, 32, 63, 64, 100, info.bits, info.max - 1, info.max]
    values += [-1, -2, -7, -100, info.min + 1, info.min] if info.min else [info.max // 2 + 1]
    return np.array(values, dtype)


def random_array(shape, dtype="float32", seed=0):
    generator, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "f":
        return np.asarray(generator.standard_normal(shape), dtype)
    low, high = (0, 2) if dtype.kind == "b" else (0 if dtype.kind == "u" else -100, 100)
    return np.asarray(generator.integers(low, high, shape), dtype)


def awkward_array(shape, dtype, seed=0):
    """Many ties, with the edge values strewn among them."""
    generator = np.random.default_rng(seed)
    ordinary = np.round(random_array(shape, dtype, seed) * 2).astype(dtype)
    return np.where(
        generator.random(shape) < 0.2, generator.choice(edge_values(dtype), shape), ordinary
    )


def fenced(array, at_end):
    """A copy that touches an unreadable page at one end."""
    page = mmap.PAGESIZE
    pages = -(-array.nbytes // page) + 2
    memory = np.frombuffer(mmap.mmap(-1, pages * page), np.uint8)
    for fence in (0, pages - 1):
        assert (
            ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + fence * page), page, 0)
            == 0
        )
    start = (pages - 1) * page - array.nbytes if at_end else page
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
