"""Relevance determination with a penalty for the choice of columns."""
