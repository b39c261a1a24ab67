"""What a person touches: the command line, the live view, the explorer and the pytest plugin."""
