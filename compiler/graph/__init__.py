"""What a kernel computes: definitions, their canonical form, and what they evaluate to."""
