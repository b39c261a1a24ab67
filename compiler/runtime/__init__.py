"""Compiled kernels as Python sees them: calls, arrays and saved files."""
