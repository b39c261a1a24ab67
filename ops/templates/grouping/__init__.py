"""Which stages are computed together."""
