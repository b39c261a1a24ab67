"""Whole models. A front end makes a network, which is rewritten, cut into tasks, and run."""

from tunewright.models.onnx import from_onnx, tasks_of_model

__all__ = ["from_onnx", "tasks_of_model"]
