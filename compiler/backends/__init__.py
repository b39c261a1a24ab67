"""Targets: each compiles a schedule for one family of devices, and runs the result."""
