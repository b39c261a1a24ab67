"""What is worked out about formulas and loops, for lowering, templates and cost models alike."""
