"""A model in another process, or as a copy."""

import copy
import multiprocessing
import pickle
import threading

import numpy as np
import pytest
from onnx import helper

import tunewright as tw
from support.arrays import random_array
from support.checking import assert_same
from support.onnx_graphs import imported, make_model

TABLE = random_array((5, 4))
IDS = np.array([3, 0])


def lookup():
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["rows"]),
        helper.make_node("Neg", ["rows"], ["y"]),
    ]
    return imported(make_model(nodes, {"ids": IDS}, {"table": TABLE}, ["y"], 13))


class StalledInput:
    """Holds the thread that passes it inside the model's call."""

    def __init__(self):
        self.is_read = threading.Event()
        self.may_go_on = threading.Event()

    def __array__(self, dtype=None, copy=None):
        self.is_read.set()
        self.may_go_on.wait()
        return IDS


@pytest.fixture
def busy_model():
    model = lookup()
    stalled = StalledInput()
    thread = threading.Thread(target=model, args=[stalled])
    thread.start()
    assert stalled.is_read.wait(10)
    yield model
    stalled.may_go_on.set()
    thread.join()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_call_can_call_the_model(busy_model):
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_same(busy_model(IDS + 1), -TABLE[IDS + 1])
    )
    child.start()
    child.join(10)
    exit_code = child.exitcode
    child.kill()
    assert exit_code == 0


@pytest.mark.parametrize("how", ["pickle", "deepcopy"])
def test_a_copy_made_during_a_call_has_its_own_buffers_and_lock(busy_model, how):
    twin = pickle.loads(pickle.dumps(busy_model)) if how == "pickle" else copy.deepcopy(busy_model)
    assert_same(twin(IDS + 1), -TABLE[IDS + 1])
    assert sum(share.calls for share in twin.profile(1, ids=IDS)) == 1
    with pytest.raises(tw.InputError, match="the index 5"):
        twin(IDS + 2)
