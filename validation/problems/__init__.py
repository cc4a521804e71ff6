"""Reference problems with known evidences, whose numbers are the same to the last bit on every machine."""

from validation.problems.catalogue import gaussian, get, names
from validation.problems.problem import Problem, ReferenceProblem

__all__ = ["Problem", "ReferenceProblem", "gaussian", "get", "names"]
