"""From formulas and schedules to native kernels. Knows no named operator."""
