"""Schedules with knobs, chosen from the structure of a graph and never from operators' names."""
