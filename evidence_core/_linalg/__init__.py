"""Dense linear algebra in float64 and in exact arithmetic, with no knowledge of the model."""
