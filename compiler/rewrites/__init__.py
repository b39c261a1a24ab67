"""Definitions turned into others that compute the same."""
