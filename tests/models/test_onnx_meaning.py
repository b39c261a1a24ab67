"""What ONNX's operators mean where random nodes seldom reach, or ONNX Runtime has no answer."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tunewright as tw
from support.arrays import edge_values, random_array
from support.checking import assert_same
from support.onnx_graphs import OneNode, imported, make_model, run_here, run_in_onnx_runtime

X = random_array((2, 3, 3, 3))
VECTOR = np.array([0.5, 2, 4], "f")
BFLOAT16 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)


def assert_gives(node, expected):
    """Both when its first input is fed, and when it is folded."""
    for fed in ((0,), ()):
        assert_same(node.run(fed)[0], expected)


def half(values):
    return np.array(values, "float16")


# Indices

TABLE = random_array((5, 2))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_indices_are_checked_at_each_call(dtype):
    node = helper.make_node("Gather", ["table", "ids"], ["y"], name="embedding")
    valid = np.array([[-5, 4, 0]], dtype)
    model = imported(make_model([node], {"ids": valid}, {"table": TABLE}, ["y"], 13))
    for index in (5, -6, np.iinfo(dtype).max, np.iinfo(dtype).min):
        message = f"Gather node 'embedding' has the index {index}, .* axis of 5 elements"
        for run in (model, model.profile):
            with pytest.raises(tw.InputError, match=message):
                run(ids=np.array([[0, index, 1]], dtype))
        assert_same(model(ids=valid), TABLE[valid])
    assert len(model.kernels) == 1


@pytest.mark.parametrize("fed", [(), (0,)])
def test_constant_indices_are_checked_at_import(fed):
    model, _ = OneNode("Gather", 13, [TABLE, np.array(2)], {"axis": 1}).model(fed)
    with pytest.raises(tw.InputError, match="Gather node that gives 'y0' has the index 2"):
        imported(model)


def test_constant_indices_of_elements_are_checked():
    with pytest.raises(tw.InputError, match=r"GatherElements node .* has the index -6"):
        OneNode("GatherElements", 13, [TABLE, np.array([[0, -6]])]).run(fed=())


def test_indices_that_the_model_computes_are_checked_and_the_first_fault_is_named():
    nodes = [
        helper.make_node("Add", ["ids", "ids"], ["doubled"]),
        helper.make_node("Gather", ["remap", "doubled"], ["rows"], name="first"),
        helper.make_node("Gather", ["table", "rows"], ["picked"], name="second"),
        helper.make_node("Softmax", ["picked"], ["shares"]),  # these would reuse their buffers
        helper.make_node("Softmax", ["shares"], ["y"]),
    ]
    constants = {"remap": np.array([4, 0, 9, 0]), "table": TABLE}
    ids = np.zeros(1, "int64")
    model = make_model(nodes, {"ids": ids}, constants, ["y"], 13)
    built = imported(model)
    assert_same(built(ids), run_in_onnx_runtime(model, {"ids": ids})[0], tolerance=1e-6)
    with pytest.raises(tw.InputError, match="'second' has the index 9"):
        built(ids + 1)
    with pytest.raises(tw.InputError, match="'first' has the index 6"):
        built(ids + 3)


def test_only_the_indices_that_a_gather_reads_are_checked():
    nodes = [
        helper.make_node("Slice", ["ids", "start", "end"], ["head"]),
        helper.make_node("Unsqueeze", ["head", "start"], ["row"]),
        helper.make_node("Gather", ["table", "row"], ["y"]),
    ]
    constants = {"start": np.array([0]), "end": np.array([2]), "table": TABLE}
    ids = np.array([1, 2, 99])
    model = imported(make_model(nodes, {"ids": ids}, constants, ["y"], 13))
    assert_same(model(ids), TABLE[None, 1:3])
    with pytest.raises(tw.InputError, match="the index 99"):
        model(ids[::-1])


# Resizing


@pytest.mark.parametrize("coordinates", ["asymmetric", "half_pixel", "align_corners"])
@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_nearest_pixels_are_onnx_runtimes(coordinates, rounding):
    """These sizes put coordinates within a rounding error of a whole or a half."""
    attributes = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    for extent, size in [(14, 18), (20, 6), (26, 22), (2, 41), (28, 46), (6, 74), (21, 9)]:
        inputs = [np.arange(extent, dtype="f"), None, None, np.array([size])]
        node = OneNode("Resize", 13, inputs, attributes)
        assert_gives(node, run_in_onnx_runtime(*node.model([0]))[0])


@pytest.mark.parametrize(("extent", "scale", "size"), [(10, 0.9, 9), (10, 2.3, 23), (7, 0.7, 4)])
def test_a_scale_that_float32_rounds_down_loses_no_pixel(extent, scale, size):
    node = OneNode("Resize", 13, [np.ones(extent, "f"), None, np.array([scale], "f")])
    assert_gives(node, np.ones(size, "f"))


# Normalisation


def test_log_softmax_keeps_the_digits_of_a_result_near_zero():
    node = OneNode("LogSoftmax", 13, [np.array([30, 0], "f")])
    for fed in ((0,), ()):
        assert_same(node.run(fed)[0], np.array([-np.exp(-30), -30], "f"), ulps=4)


# float16

ONE = half([[[1]]])
STEPS_THAT_LEAVE_FLOAT16 = [
    (OneNode("Sum", 13, [half([6e4]), half([6e4]), half([-6e4])]), [6e4]),
    (OneNode("Mean", 13, [half([6e4]), half([6e4])]), [6e4]),
    (OneNode("Gemm", 13, [half([[512]]), half([[512]])], {"alpha": 2.0**-30}), [[2**-12]]),
    (OneNode("Gemm", 13, [half([[300]]), half([[256]]), half([-4e4])]), [[36800]]),
    (OneNode("Conv", 13, [ONE * 300, ONE * 256, half([-4e4])]), [[[36800]]]),
    (OneNode("ConvTranspose", 13, [ONE * 300, ONE * 256, half([-4e4])]), [[[36800]]]),
    (OneNode("LeakyRelu", 13, [half([-1024])], {"alpha": 2.0**-30}), [-(2**-20)]),
    (OneNode("HardSigmoid", 13, [half([1024])], {"alpha": 2.0**-30, "beta": 0.0}), [2**-20]),
    (OneNode("BatchNormalization", 15, [ONE * 999, *half([[1], [3], [999], [0]])]), [[[3]]]),
]


@pytest.mark.parametrize(
    ("node", "expected"),
    STEPS_THAT_LEAVE_FLOAT16,
    ids=[node.operator for node, _ in STEPS_THAT_LEAVE_FLOAT16],
)
def test_float16_is_rounded_once(node, expected):
    for fed in ((), (0,), range(len(node.inputs))):
        assert_same(node.run(fed)[0], half(expected))


def test_a_float16_batch_norm_after_a_convolution_does_not_overflow_its_weights():
    nodes = [
        helper.make_node("Conv", ["x", "weight"], ["sums"]),
        helper.make_node("BatchNormalization", ["sums", "one", "one", "mean", "zero"], ["y"]),
    ]
    constants = {"weight": ONE * 400, "one": half([1]), "mean": half([400]), "zero": half([0])}
    assert_same(run_here(make_model(nodes, {"x": ONE}, constants, ["y"], 15), {"x": ONE})[0], ONE)


# Constants


@pytest.mark.parametrize("operator", ["Div", "Mod", "Pow", "Max", "Mul"])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_folded_integers_are_those_of_a_kernel(operator, dtype):
    """Zero divisors, overflow and negative exponents are among them."""
    node = OneNode(operator, 17, [edge_values(dtype)[:, None], edge_values(dtype)])
    assert_same(node.run(fed=())[0], node.run(fed=(0, 1))[0])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float16"])
def test_a_folded_cast_is_that_of_a_kernel(dtype):
    wanted = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    node = OneNode("Cast", 17, [edge_values("float32")], {"to": wanted})
    assert_same(node.run(fed=())[0], node.run()[0])


def test_any_formula_on_constants_can_decide_a_shape():
    nodes = [
        helper.make_node("Shape", ["x"], ["shape"]),
        helper.make_node("ReduceMin", ["shape"], ["least"]),
        helper.make_node("Expand", ["one", "least"], ["y"]),
    ]
    model = imported(make_model(nodes, {"x": X}, {"one": np.array(1)}, ["y"], 13))
    assert_same(model(X), [1, 1])
    assert not model.kernels


def test_weights_may_be_stored_as_bfloat16():
    nodes = [
        helper.make_node("Transpose", ["stored"], ["turned"]),
        helper.make_node("Cast", ["turned"], ["weight"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Mul", ["x", "weight"], ["y"]),
    ]
    model = make_model(nodes, {"x": X}, {"stored": VECTOR[None].astype(BFLOAT16)}, ["y"], 13)
    assert_same(run_here(model, {"x": X})[0], X * VECTOR[:, None])


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_constants(indices):
    parts = numpy_helper.from_array(VECTOR[:2], "y"), numpy_helper.from_array(np.array(indices))
    sparse = helper.make_sparse_tensor(*parts, [2, 3])
    expected = np.array([[0, 0.5, 0], [0, 0, 2]], "f")
    assert_same(OneNode("Constant", 13, [], {"sparse_value": sparse}).run(())[0], expected)
    model = make_model([], {}, {}, ["y"], 13)
    model.graph.sparse_initializer.append(sparse)
    assert_same(run_here(model, {})[0], expected)


# Old opsets

COLUMN = VECTOR[:, None, None]
UNUSED = {"consumed_inputs": [0]}
STATISTICS = [VECTOR, VECTOR * 0, VECTOR * 0, VECTOR * 0 + 1]
OLD_NODES = [
    (OneNode("Add", 6, [X, VECTOR], {"broadcast": 1, "axis": 1}), X + COLUMN),
    (OneNode("Sub", 1, [X, VECTOR], {"broadcast": 1, **UNUSED}), X - VECTOR),
    (OneNode("Mul", 6, [X, X[:, :, 0, 0]], {"broadcast": 1, "axis": 0}), X * X[:, :, :1, :1]),
    (OneNode("Less", 1, [X, VECTOR], {"broadcast": 1, "axis": 2}), np.less(X, VECTOR[:, None])),
    (OneNode("Relu", 1, [X], UNUSED), np.maximum(X, 0)),
    (OneNode("PRelu", 1, [X, VECTOR]), np.where(X < 0, X * COLUMN, X)),
    (OneNode("PRelu", 7, [X, VECTOR]), np.where(X < 0, X * VECTOR, X)),
    (OneNode("Cast", 1, [X], {"to": "INT32"}), X.astype("int32")),
    (OneNode("Clip", 1, [X], {"max": 0.5}), np.minimum(X, 0.5)),
    (OneNode("Concat", 1, [X, X]), np.concatenate([X, X], 1)),
    (OneNode("Dropout", 6, [X], {"is_test": 1, "ratio": 0.3}), X),
    (OneNode("Gemm", 6, [COLUMN[0], COLUMN[1], VECTOR[2:]], {"broadcast": 1}), COLUMN[2] + 1),
    (OneNode("Pad", 1, [VECTOR], {"paddings": [1, 0], "value": 7.0}), np.r_[np.float32(7), VECTOR]),
    (OneNode("Reshape", 1, [X], {"shape": [0, -1]}), X.reshape(2, -1)),
    (OneNode("Split", 1, [VECTOR, np.array([1, 2], "f")], {"axis": 0}, 2), VECTOR[:1]),
    (OneNode("Tile", 1, [X, np.float32(2), np.float32(1)]), np.tile(X, (1, 2, 1, 1))),
    (OneNode("Upsample", 1, [X], {"height_scale": 2.0, "width_scale": 1.0}), X.repeat(2, 2)),
    (
        OneNode("BatchNormalization", 6, [X, *STATISTICS], {"is_test": 1, "epsilon": 0.0}),
        X * COLUMN,
    ),
]


@pytest.mark.parametrize(
    ("node", "expected"), OLD_NODES, ids=[f"{node.operator}-{node.opset}" for node, _ in OLD_NODES]
)
def test_old_opsets(node, expected):
    for fed in ((0,), ()):
        np.testing.assert_array_equal(node.run(fed)[0], expected, strict=True)


def test_a_model_from_before_there_were_opsets():
    model, feeds = OneNode("Concat", 1, [X, X]).model([0, 1])
    model.ir_version = 2
    del model.opset_import[:]
    assert_same(run_here(model, feeds)[0], np.concatenate([X, X], 1))


def test_the_old_mask_of_a_dropout_has_the_datas_dtype():
    assert_same(OneNode("Dropout", 7, [X], results=2).run()[1], np.ones_like(X))


# Outputs, and refusals


def test_outputs_may_repeat_and_be_inputs_or_constants():
    nodes = [helper.make_node("Neg", ["x"], ["y"])]
    names = ["y", "x", "y", "c", "x"]
    model = imported(make_model(nodes, {"x": X}, {"c": VECTOR}, names, 13))
    assert model.output_names == names
    for _ in range(2):
        for result, expected in zip(model(X), [-X, X, -X, VECTOR, X], strict=True):
            assert_same(result, expected)
            result[...] = 0  # each is the caller's own


def test_an_output_that_is_left_out_does_not_become_an_input_that_is():
    nodes = [
        helper.make_node("LayerNormalization", ["x", "scale"], ["normal", "", "deviation"]),
        helper.make_node("Clip", ["x", "", "top"], ["y"]),
    ]
    model = make_model(nodes, {"x": X}, {"scale": VECTOR, "top": np.float32(1)}, ["y"], 17)
    assert_same(run_here(model, {"x": X})[0], np.minimum(X, 1))


@pytest.mark.parametrize("rule", ["SAME_UPPER", "SAME_LOWER"])
def test_padding_to_the_same_never_cuts(rule):
    x = np.arange(10, dtype="f")[None, None]
    attributes = {"kernel_shape": [1], "strides": [5], "auto_pad": rule}
    assert_gives(OneNode("MaxPool", 19, [x], attributes), x[..., ::5])
    assert_gives(OneNode("Conv", 19, [x, np.ones((1, 1, 1), "f")], attributes), x[..., ::5])


def test_a_transposed_convolution_padded_to_the_same_has_the_size_that_onnx_prescribes():
    attributes = {"strides": [3], "auto_pad": "SAME_UPPER"}
    node = OneNode(
        "ConvTranspose", 11, [VECTOR[None, None, 1:], np.ones((1, 1, 1), "f")], attributes
    )
    assert_gives(node, np.array([[[2, 0, 0, 4, 0, 0]]], "f"))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (OneNode("Gather", 13, [X, np.array(0)], {"axis": 4}), "axis 4 is out of range"),
        (OneNode("ReduceSum", 13, [X, np.array([-5])]), "axis -5 is out of range"),
        (OneNode("Flatten", 13, [X], {"axis": 5}), "axis 5 is out of range"),
        (OneNode("Transpose", 13, [X], {"perm": [0, 1]}), "each of 4 axes"),
        (OneNode("Concat", 13, [X, VECTOR], {"axis": 0}), "differ in rank"),
        (OneNode("Split", 13, [X, np.array([1, 4])], results=2), "divide up the 2 elements"),
        (OneNode("Pad", 13, [X, np.array([1, 1])]), "pads must be"),
        (OneNode("Resize", 13, [X, None, VECTOR]), "scales must be 4 positive numbers"),
        (OneNode("Conv", 13, [X, X], {"kernel_shape": [1, 1]}), "is not the weight's"),
        (OneNode("Dropout", 6, [X], {"is_test": 0}), "in training mode"),
        (OneNode("BatchNormalization", 6, [X, *STATISTICS], {"is_test": 0}), "is_test=0"),
    ],
    ids=lambda value: getattr(value, "operator", ""),
)
def test_a_node_without_a_meaning_is_refused(node, message):
    for fed in ((0,), ()):
        with pytest.raises(tw.InputError, match=message):
            node.run(fed)
