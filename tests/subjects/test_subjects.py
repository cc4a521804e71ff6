"""Loading and calling external subjects."""

import sys

import numpy as np
import pytest

from validation.subjects import Subject, as_subject, control, core_subject, get_control_subject, load_subject
from validation.subjects.capabilities import CAPABILITIES

ARGUMENTS = (np.ones((2, 1)), np.ones(2), 1.0, 1.0)
MINE = """
from validation import Subject

def log_evidence(design, targets, alpha, beta):
    return 1.0

def fit(design, targets):
    return 2.0, 3.0

whole = Subject(log_evidence, fit=fit, name="Mine")
number = 3

class Model:
    def log_evidence(self, design, targets, alpha, beta):
        return 1.0

    def predict(self, design):
        return design
"""


@pytest.fixture
def subject_directory(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "misspelt.py").write_text(MINE.replace("fit=fit", "fits=fit"))
    (tmp_path / "broken.py").write_text("raise SystemExit(0)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    sys.modules.pop("mine", None)


@pytest.mark.usefixtures("subject_directory")
@pytest.mark.parametrize(
    ("source", "extra_capabilities"),
    [("mine:log_evidence", []), ("mine:whole", ["fit"]), ("mine", ["fit"]), ("mine:Model", [])],
)
def test_subjects_load_from_the_working_directory(source, extra_capabilities):
    subject = load_subject(source)
    assert (subject.source, subject.capabilities) == (source, {"log_evidence", *extra_capabilities})
    assert subject.log_evidence(*ARGUMENTS) == 1.0


@pytest.mark.usefixtures("subject_directory")
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("mine.py:log_evidence", "must be module:name"),
        ("absent:f", "cannot import absent"),
        ("broken:f", "cannot import broken: SystemExit"),
        ("mine:missing", "defines no 'missing'"),
        ("mine:number", "is not a subject"),
        ("misspelt:whole", "unknown capability fits"),
    ],
)
def test_invalid_source_error_names_the_cause(source, cause):
    with pytest.raises(ValueError, match=cause):
        load_subject(source)


def test_core_loads_from_its_source_with_every_capability():
    assert load_subject(core_subject().source).capabilities == core_subject().capabilities


def test_core_implements_every_capability():
    assert core_subject().capabilities == set(CAPABILITIES)


def test_control_registers_each_capability_that_its_module_defines():
    assert get_control_subject().capabilities == set(CAPABILITIES) & set(vars(control))


def test_a_subject_gets_copies():
    def overwrite_arguments(design, targets, alpha, beta):
        design[:], targets[:] = 0, 0
        return 0.0

    as_subject(overwrite_arguments).log_evidence(*ARGUMENTS)
    assert ARGUMENTS[0].all()
    assert ARGUMENTS[1].all()


@pytest.mark.parametrize("result", [(2.0, 3.0), {"alpha": 2.0, "beta": 3.0}, np.array([2.0, 3.0])])
def test_results_may_be_tuples_or_mappings(result):
    fit = Subject(lambda *_: 0.0, fit=lambda *_: result).fit(*ARGUMENTS[:2])
    assert (fit.alpha, fit.beta) == (2.0, 3.0)


def test_a_subclass_offers_its_methods():
    class Mine(Subject):
        def log_evidence(self, design, targets, alpha, beta):
            return np.array([1.0])

        def gradient(self, design, targets, alpha, beta):
            return 0.0, 0.0

    subject = as_subject(Mine())
    assert (subject.name, subject.capabilities) == ("Mine", {"log_evidence", "gradient"})
    assert type(subject.log_evidence(*ARGUMENTS)) is float
