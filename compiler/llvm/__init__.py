"""Lowered loop trees as LLVM IR, for any target. No name that a user chose goes into it."""
