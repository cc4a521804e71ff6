import copy
import sys

import pytest

from tests.execution import toy


@pytest.fixture(scope="session")
def passing_report():
    return toy.run_toy_suite()


@pytest.fixture
def document(passing_report):
    return copy.deepcopy(passing_report.document)


@pytest.fixture
def toy_suite(monkeypatch):
    """Make `validate` and the command run the toy suite."""
    from validation import subjects

    def configure(**changes):
        def build_suite(subject, mode, seed, mathematics_only, tolerance):
            loaded_subject = subjects.load_subject(subject) if isinstance(subject, str) else subjects.core_subject()
            return toy.build_suite(subject=loaded_subject, mathematics_only=mathematics_only, **changes)

        monkeypatch.setattr("validation.execution.runner.build_standard_suite", build_suite)

    configure()
    return configure


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """An empty working directory, whose modules are removed from `sys.modules` afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield tmp_path
    for file in tmp_path.glob("*.py"):
        if getattr(sys.modules.get(file.stem), "__file__", None) == str(file):
            del sys.modules[file.stem]
