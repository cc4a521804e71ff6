"""The sparse blocked solver, for models with random terms or structured noise."""
