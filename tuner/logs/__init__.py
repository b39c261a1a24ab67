"""Logs of trials, as docs/log-format.md describes them."""
