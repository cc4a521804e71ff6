"""Exact arithmetic on NumPy arrays, for problems on which float64 cannot meet the accuracy guarantee."""
