"""The CPU target: its description, code generation and runtime."""
