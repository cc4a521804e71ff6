"""Reduction of the caller's rows to a summary, and of a summary to a small equivalent least-squares system."""
