"""Tasks, and the search for their fastest configs."""
