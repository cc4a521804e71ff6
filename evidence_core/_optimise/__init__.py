"""The maximum of the evidence over α and β."""
