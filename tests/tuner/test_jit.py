import collections
import dataclasses
import enum
import functools
import itertools
import math
import os
import random
import sys
import types
import typing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tunewright as tw
from support.arrays import random_array
from support.records import record, write
from tunewright import ops
from tunewright.ops.registry import LIBRARY
from tunewright.tuner.dispatch import jit
from tunewright.tuner.dispatch.guards import Guards

X = np.ones(3)
SCALE = 2.0


@pytest.fixture
def built(monkeypatch):
    kernels = []

    def build(*arguments):
        kernels.append(tw.build(*arguments))
        return kernels[-1]

    monkeypatch.setattr(jit, "build", build)
    return kernels


@pytest.fixture
def traced(monkeypatch):
    tasks = []

    def trace(*arguments, **keywords):
        tasks.append(tw.Task(*arguments, **keywords))
        return tasks[-1]

    monkeypatch.setattr(jit, "Task", trace)
    return tasks


def test_it_builds_once_for_each_kind_of_call(built):
    subtract = tw.jit(ops.subtract)
    a = np.arange(4)
    b = np.ones(4, int)
    assert subtract(a, b).tolist() == [-1, 0, 1, 2]
    assert subtract(b, a).tolist() == [1, 0, -1, -2]
    assert subtract(a, a).tolist() == [0, 0, 0, 0]
    assert subtract(rhs=b, lhs=a).tolist() == [-1, 0, 1, 2]
    assert len(built) == 1
    assert (subtract(a, 1).dtype, subtract(a, 1.0).dtype) == (int, float)
    assert subtract(a[:2], 1).shape == (2,)
    assert tw.jit(ops.concatenate)([a, b]).tolist() == [0, 1, 2, 3, 1, 1, 1, 1]


def test_equal_numbers_that_mean_different_things():
    divide = tw.jit(ops.divide)
    zeros = [0.0, -0.0, np.float32(0), np.float32(-0.0)]
    assert [divide(X, zero)[0] for zero in zeros] == [np.inf, -np.inf] * 2


def test_only_other_logs_compile_again(built, traced, log):
    dense = tw.jit(ops.nn.dense)
    arrays = random_array((24, 40)), random_array((32, 40))
    dense(*arrays)
    write(log, record(4e-6, knobs={"unroll": 4}))
    for _ in range(3):
        with tw.apply_best(log):
            dense(*arrays)
    dense(*arrays)
    assert (len(built), len(traced), built[1].origin) == (2, 2, "tuned")
    with tw.apply_best(write(log.with_name("other.jsonl"), record(1e-6, knobs={"unroll": 1}))):
        dense(*arrays)
    assert built[-1].config["unroll"] == 1


# Each case gives a function, its arguments after the array, and a way to turn its factor into 5.
CASES = []


def case(function):
    CASES.append(function)
    return function


def read_scale():
    return SCALE


@case
def an_attribute(patch):
    settings = types.SimpleNamespace(inner=types.SimpleNamespace(scale=2.0))
    return lambda x, s: x * s.inner.scale, [settings], lambda: patch(settings.inner, "scale", 5.0)


@case
def a_slot(patch):
    class Settings:
        __slots__ = ("scale",)

    settings = Settings()
    settings.scale = 2.0
    return lambda x, s: x * s.scale, [settings], lambda: patch(settings, "scale", 5.0)


@case
def an_attribute_that_hides_a_class_attribute(patch):
    settings = type("Settings", (), {"scale": 2.0})()
    return lambda x, s: x * s.scale, [settings], lambda: patch(settings, "scale", 5.0)


@case
def an_inherited_attribute_behind_a_property(patch):
    base = type("Base", (), {"hidden": 2.0})
    settings = type("Settings", (base,), {"scale": property(lambda self: self.hidden)})()
    return lambda x, s: x * s.scale, [settings], lambda: patch(base, "hidden", 5.0)


@case
def an_attribute_of_a_class_made_at_run_time(patch):
    made = dataclasses.make_dataclass("Settings", [], namespace={"scale": 2.0})
    return lambda x, s: x * s.scale, [made()], lambda: patch(made, "scale", 5.0)


@case
def a_field(patch):
    settings = dataclasses.make_dataclass("Settings", ["scale"], slots=True)(2.0)
    return lambda x, s: x * s.scale, [settings], lambda: patch(settings, "scale", 5.0)


@case
def a_global_behind_a_method_of_a_dataclass(patch):
    @dataclasses.dataclass(frozen=True)
    class Settings:
        names: list = dataclasses.field(default_factory=list)

        def factor(self):
            return SCALE

        def save(self):
            os.sync()

    module = sys.modules[__name__]
    return lambda x, s: x * s.factor(), [Settings()], lambda: patch(module, "SCALE", 5.0)


@case
def a_global_behind_a_helper_in_a_formula(patch):
    def scaled(x):
        return tw.compute(x.shape, lambda i: x[i] * read_scale() * math.cos(0) * np.float32(1))

    return scaled, [], lambda: patch(sys.modules[__name__], "SCALE", 5.0)


@case
def a_global_behind_a_decorator_and_an_argument(patch):
    @functools.wraps(ops.negative)
    def wrapper(x):
        return x * SCALE

    return lambda x, f: f(x), [wrapper], lambda: patch(sys.modules[__name__], "SCALE", 5.0)


@case
def a_closure(patch):
    scale = 2.0

    def change():
        nonlocal scale
        scale = 5.0

    return lambda x: x * scale, [], change


@case
def a_default(patch):
    def factor(scale=2.0):
        return scale

    return lambda x: x * factor(), [], lambda: patch(factor, "__defaults__", (5.0,))


@case
def reloaded_code(patch):
    def scaled(x):
        return x * 2

    return scaled, [], lambda: patch(scaled, "__code__", (lambda x: x * 5).__code__)


@case
def a_module_that_is_passed_on(patch):
    config = types.ModuleType("config")
    config.scale = 2.0
    config.unused = random

    def read(module):
        return module.scale

    return lambda x: x * read(config), [], lambda: patch(config, "scale", 5.0)


@case
def nested_containers(patch):
    table = {"scales": ([2.0],)}
    return lambda x: x * sum(table["scales"][0]), [], lambda: table["scales"][0].append(3.0)


@case
def a_set_as_an_argument(patch):
    terms = {2.0}
    return lambda x, terms: x * sum(terms), [terms], lambda: terms.add(3.0)


@case
def a_small_array(patch):
    taps = np.full(4, 2.0)
    return lambda x: x * np.sum(taps[:1]), [], lambda: taps.fill(5.0)


@case
def a_partial_of_a_method(patch):
    class Layer:
        def forward(self, x, shift):
            return x * self.scale + shift

    layer = Layer()
    layer.scale = 2.0
    return functools.partial(layer.forward, shift=0), [], lambda: patch(layer, "scale", 5.0)


@case
def a_callable_that_has_no_hash(patch):
    @dataclasses.dataclass
    class Layer:
        scale: float

        def __call__(self, x):
            return x * getattr(self, "SCALE".lower())

    layer = Layer(2.0)
    return layer, [], lambda: patch(layer, "scale", 5.0)


@case
def an_enum_and_a_named_tuple(patch):
    class Factor(enum.Enum):
        SMALL = 2.0
        LARGE = 5.0

    class Choice(typing.NamedTuple):
        factor: Factor

    chosen = [Choice(Factor.SMALL)]
    return lambda x: x * chosen[-1].factor.value, [], lambda: chosen.append(Choice(Factor.LARGE))


@pytest.mark.parametrize("make", CASES)
def test_a_change_is_followed_and_nothing_else_is_traced_again(make, monkeypatch, traced):
    tw.compute  # noqa: B018 (a name that is loaded on first use would count as a change)
    function, arguments, change = make(monkeypatch.setattr)
    jitted = tw.jit(function)
    assert [jitted(X, *arguments)[0] for _ in range(3)] == [2, 2, 2]
    change()
    assert [jitted(X, *arguments)[0] for _ in range(3)] == [5, 5, 5]
    assert len(traced) == 2


def test_no_operator_of_the_library_is_opaque():
    assert [name for name, op in LIBRARY.items() if not Guards([op]).hold()] == []


def test_state_out_of_sight_is_traced_on_every_call_and_compiled_once(built, tmp_path, monkeypatch):
    path = tmp_path / "scale"
    queue = collections.deque()
    large = np.zeros(100_000)
    many = [0] * 10_000
    config = types.ModuleType("config")

    def imported():
        import os

        return os.environ["SCALE"]

    readers = [
        path.read_text,
        lambda: np.loadtxt(path),
        lambda: os.environ["SCALE"],
        imported,
        lambda: queue[-1],
        lambda: large[-1],
        lambda: many[-1],
        lambda: getattr(config, "SCALE".lower()),
    ]
    functions = [tw.jit(lambda x, read=read: x * float(read())) for read in readers]
    for scale in (2, 5, 2, 5):
        path.write_text(str(scale))
        monkeypatch.setenv("SCALE", str(scale))
        queue.append(scale)
        large[-1] = many[-1] = config.scale = scale
        assert [function(X)[0] for function in functions] == [scale] * len(readers)
    assert len(built) == 2 * len(readers)


def test_a_function_that_changes_its_own_state():
    counter = itertools.count(1)
    calls = []
    generator = random.Random(0)
    for read, expected in [
        (lambda: next(counter), [1, 2, 3]),
        (lambda: calls.append(None) or len(calls), [1, 2, 3]),
        (generator.random, list(itertools.starmap(random.Random(0).random, [()] * 3))),
    ]:
        jitted = tw.jit(lambda x, read: x * read())
        assert [jitted(X, read)[0] for _ in range(3)] == expected


@dataclasses.dataclass(frozen=True)
class Affine:
    weight: object
    rest: object

    def __post_init__(self):
        if not isinstance(self.weight, np.ndarray | tw.Tensor):
            raise TypeError("the weight must be an array")


Rest = collections.namedtuple("Rest", "bias power")


def affine(x, layer):
    return (x * layer.weight + layer.rest.bias) ** layer.rest.power


def test_arrays_inside_structures_are_inputs(traced):
    jitted = tw.jit(affine)
    assert jitted(X, Affine(2 * X, Rest(X, 2)))[0] == 9
    assert jitted(X, Affine(3 * X, Rest(2 * X, 2)))[0] == 25
    assert len(traced) == 1
    assert jitted(X, Affine(3 * X, Rest(2 * X, 1)))[0] == 5
    difference = tw.jit(lambda named: named["a"] - named["b"])
    assert difference(collections.OrderedDict(a=3 * X, b=X))[0] == 2
    assert difference(collections.OrderedDict(b=3 * X, a=X))[0] == -2
    matrix = ops.sparse.CSR(np.array([2.0, 3.0]), np.array([0, 2]), np.array([0, 2]), (1, 3))
    assert tw.jit(ops.sparse.csrmv)(matrix, X).tolist() == [5]


def test_a_task_takes_tensors_inside_structures():
    x, weight, bias = (tw.placeholder(3, "float64") for _ in range(3))
    kernel = tw.build(tw.Task(affine, x, Affine(weight, Rest(bias, 1))))
    assert kernel(2 * X, 3 * X, X)[0] == 7


def test_slices(traced):
    cut = tw.jit(lambda x, part: ops.strided_slice(x, [part.start], [part.stop]))
    parts = [slice(1, 3), slice(1, 3), slice(2, 5)]
    assert [cut(np.arange(6), part).tolist() for part in parts] == [[1, 2], [1, 2], [2, 3, 4]]
    assert len(traced) == 2


def test_a_structure_that_holds_itself():
    node = dataclasses.make_dataclass("Node", ["scale", "parent"])(2.0, None)
    node.parent = node
    scaled = tw.jit(lambda x, node: x * node.parent.scale)
    assert scaled(X, node)[0] == 2
    node.scale = 5.0
    assert scaled(X, node)[0] == 5


def test_it_can_be_a_method():
    class Layer:
        def __init__(self, scale):
            self.scale = scale

        @tw.jit
        def forward(self, x):
            """Scales."""
            return x * self.scale

    assert [Layer(scale).forward(X)[0] for scale in (2, 5)] == [2, 5]
    assert (Layer.forward.__name__, Layer.forward.__doc__) == ("forward", "Scales.")


def test_threads_share_one_function():
    add = tw.jit(ops.add)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: add(X, n % 5)[0], range(200)))
    assert results == [1 + n % 5 for n in range(200)]


def test_what_it_cannot_take():
    with pytest.raises(tw.InputError, match="needs a function"):
        tw.jit("exp(f32[3])")
    with pytest.raises(tw.InputError, match="takes arrays"):
        tw.jit(ops.exp)(tw.placeholder(3))
