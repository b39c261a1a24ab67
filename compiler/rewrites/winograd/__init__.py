"""Winograd's convolution: fewer multiplications, for some additions before and after.

A tile of m outputs under r taps takes m + r - 1 multiplications in place of m * r. The filter and
the tile's inputs are evaluated at that many points, multiplied there, and interpolated back.
"""
