"""Fit a formula's columns with `evidence_core`, and summarise the posterior."""
