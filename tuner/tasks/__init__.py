"""Tasks, and the workloads that are their text."""
