"""Evaluation of the evidence and the posterior at given precisions."""
