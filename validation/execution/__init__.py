"""Execution of a validation run: the suite, the worker processes, the result and its verification."""
