"""Building a task with the best config that is known."""
