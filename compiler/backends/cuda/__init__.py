"""NVIDIA GPUs, and a simulator of them."""
