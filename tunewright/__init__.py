"""Explore and autotune the schedules of tensor operators."""

from tunewright import ops
from tunewright.compiler.errors import InputError, ScheduleError
from tunewright.compiler.kernel import Kernel
from tunewright.compiler.knobs import Knobs, Space
from tunewright.compiler.language.reductions import argmax, argmin, max, min, prod, reduce_axis, sum
from tunewright.compiler.language.tensor import Scalar, Tensor, compute, placeholder, where
from tunewright.compiler.lowering import loop_nest
from tunewright.compiler.schedule import Schedule
from tunewright.ops import abs, cast, cos, erf, exp, log, maximum, minimum, sigmoid, sin, sqrt, tanh
from tunewright.ops.registry import register_operator as operator
from tunewright.ops.templates.plan import template
from tunewright.tuner.dispatch import apply_best, build
from tunewright.tuner.jit import jit
from tunewright.tuner.logs.files import LogWarning
from tunewright.tuner.measuring.measurer import TuningError
from tunewright.tuner.search import Result
from tunewright.tuner.task import Task
from tunewright.tuner.tuning import tune

__all__ = [
    "InputError", "Kernel", "Knobs", "LogWarning", "Result", "Scalar", "Schedule", "ScheduleError",
    "Space", "Task", "Tensor", "TuningError", "abs", "apply_best", "argmax", "argmin", "build",
    "cast", "compute", "cos", "erf", "exp", "jit", "log", "loop_nest", "max", "maximum", "min",
    "minimum", "operator", "ops", "placeholder", "prod", "reduce_axis", "sigmoid", "sin", "sqrt",
    "sum", "tanh", "template", "tune", "where",
]  # fmt: skip
