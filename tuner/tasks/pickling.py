"""Sending a user's functions to another process, even those that cannot be imported there."""

import pickle
from typing import Any

import cloudpickle


class ByValue:
    """It is unpickled as the value itself, in which lambdas and local functions may stand."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (cloudpickle.dumps(self._value),)
