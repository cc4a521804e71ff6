"""Implementations under test: the core, injected faults, the textbook control and external code."""

from validation.subjects.base import Fault, Subject
from validation.subjects.control import get_control_subject
from validation.subjects.core import core_subject
from validation.subjects.faults import list_injected_faults
from validation.subjects.loading import as_subject, load_subject

__all__ = [
    "Fault",
    "Subject",
    "as_subject",
    "core_subject",
    "get_control_subject",
    "list_injected_faults",
    "load_subject",
]
