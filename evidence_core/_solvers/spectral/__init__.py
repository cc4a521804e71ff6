"""The single-precision solver, which diagonalises the reduced rows under a prior and sums over directions."""
