"""Test oracles: independent computations of what the core computes. None imports the core."""
