"""exp, log and their kin as plain arithmetic, so that they vectorise on every target."""
