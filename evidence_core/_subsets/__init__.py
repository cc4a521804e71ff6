"""The evidence of every subset of the columns, and averages over those subsets."""
