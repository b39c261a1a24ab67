"""What a formula is written with: tensors, scalars and NumPy's rules for them."""
