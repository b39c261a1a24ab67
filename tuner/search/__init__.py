"""Finding a task's best config."""
