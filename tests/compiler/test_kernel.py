import gc
import pickle
import sys

import numpy as np
import pytest

import tunewright as tw
from support.arrays import random_array
from tunewright.compiler.backends.cpu.runtime import runtime

X = random_array((5, 8))
W = random_array((6, 8), seed=1)


@pytest.fixture(scope="module")
def dense():
    return tw.build("nn.dense(f32[5,8], const(f32[6,8]))")


class Foreign:
    """What PyTorch's tensors offer."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


def test_any_strides_give_the_right_result(dense):
    expected = dense(X, W)
    np.testing.assert_allclose(expected, X @ W.T, atol=1e-5)
    unaligned = np.zeros(X.nbytes + 1, np.uint8)[1:].view("f").reshape(X.shape)
    unaligned[...] = X
    for x in (
        np.asfortranarray(X),
        np.repeat(X, 2, 1)[:, ::2],
        X[::-1].copy()[::-1],
        unaligned,
        pickle.loads(pickle.dumps(X)),
        Foreign(X),
    ):
        np.testing.assert_array_equal(dense(x, W), expected)


def test_out_is_filled_and_returned(dense):
    for out in (np.zeros((5, 6), "f"), np.zeros((6, 5), "f").T):
        assert dense(X, W, out=out) is out
        np.testing.assert_array_equal(out, dense(X, W))
    out = np.zeros((5, 6), "f")
    dense(Foreign(X), W, out=Foreign(out))
    np.testing.assert_array_equal(out, dense(X, W))


def test_bad_arrays_are_refused_before_anything_is_written(dense):
    out = np.zeros((5, 6), "f")
    shared = np.zeros(60, "f")
    frozen = np.zeros((5, 6), "f")
    frozen.flags.writeable = False
    for arrays, destination, error, message in [
        ((X,), out, TypeError, "takes 2 arrays"),
        ((X, W.T), out, ValueError, r"weight must be f32\[6,8\], not f32\[8,6\]"),
        ((X.astype("d"), W), out, TypeError, r"data must be f32\[5,8\], not f64"),
        ((X.astype(">f4"), W), out, TypeError, "data must be"),
        ((None, W), out, TypeError, "data must be"),
        ((X, W), out[:4], ValueError, "out must be"),
        ((X, W), (out, out), TypeError, "takes 1 array"),
        ((X, W), frozen, ValueError, "read-only"),
        (
            (shared[:40].reshape(5, 8), W),
            shared[30:].reshape(5, 6),
            ValueError,
            "out overlaps data",
        ),
    ]:
        with pytest.raises(error, match=message):
            dense(*arrays, out=destination)
    assert not out.any()


def test_outputs_may_not_overlap_each_other():
    kernel = tw.build("split(f32[8], 2)")
    out = np.zeros(4, "f")
    with pytest.raises(ValueError, match=r"out\[1\] overlaps out\[0\]"):
        kernel(np.ones(8, "f"), out=(out, out))


@pytest.mark.parametrize("packing", ["whole", "none"])
def test_bind_keeps_its_own_copy(packing):
    kernel = tw.build(
        "nn.dense(f32[5,8], const(f32[6,8]), const(f32[6]))",
        config={"vectorize": "columns" if packing == "whole" else "depth", "pack_columns": packing},
    )
    w = W.copy()
    bias = np.ones(6, "f")
    expected = kernel(X, w, bias)
    bound = kernel.bind(w, bias)
    w[:] = bias[:] = np.nan
    del kernel, w, bias
    gc.collect()
    np.testing.assert_array_equal(bound(X), expected)


def test_calls_leak_no_references():
    kernel = tw.build("negative(f32[5000])")
    x = np.ones(5000, "f")
    out = np.ones(5000, "f")
    watched = (x, out, x.dtype, np.dtype("uint8"), NotImplemented)
    kernel(x[::-1])
    before = list(map(sys.getrefcount, watched))
    for _ in range(100):
        kernel(x)
        kernel(x, out=out)
        kernel(x[::-1])
    assert list(map(sys.getrefcount, watched)) == before
    result = kernel(x)
    numpys_own = x.copy()
    assert sys.getrefcount(result) == sys.getrefcount(numpys_own)
    assert result.ctypes.data % 64 == 0
    assert result.flags.writeable


def test_an_entry_that_declines_everything_is_an_error(monkeypatch):
    """As it would if arrays were laid out in a way that it does not know."""
    mistaken = runtime().python_words._replace(array_type=id(np.matrix))
    monkeypatch.setattr(runtime(), "python_words", mistaken)
    kernel = tw.build("negative(const(f32[5,8]))")
    out = np.zeros_like(X)
    for call in (
        lambda: kernel(X),
        lambda: kernel(X, out=out),
        lambda: kernel.bind(X),
        lambda: kernel.executable.timer(kernel.entry, [X], [out])(1),
    ):
        with pytest.raises(RuntimeError, match="declined"):
            call()


@pytest.mark.slow
def test_more_than_two_to_the_31_elements():
    x = np.zeros((2**16 + 1, 2**15 + 1), "int8")
    x[-1, -1] = 5
    assert tw.jit(lambda x: x + 1)(x)[-1, -1] == 6
    assert tw.jit(tw.ops.argmax)(x) == x.size - 1
    assert tw.jit(tw.ops.transpose)(x)[-1, -1] == 5
