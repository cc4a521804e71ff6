"""Checks, which compare a subject with a test oracle or an identity and return records with verdicts."""

from validation.checks.catalogue import all_checks, checks_for, find_check
from validation.checks.engine.check import Check

__all__ = ["Check", "all_checks", "checks_for", "find_check"]
