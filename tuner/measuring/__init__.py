"""Running candidates where they can do no harm: checked first, and then timed."""
