"""Guessing a schedule's speed without compiling it."""
