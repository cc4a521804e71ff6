"""`help()` explains every exported name, and every method of one that the manual mentions."""

import dataclasses
import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
MANUAL = "".join(page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")])
MODULES = [
    "evidence_core",
    "evidence_core.arviz",
    "evidence_core.bases",
    "evidence_core.sklearn",
    "validation",
    "validation.problems",
    "validation.strategies",
    "validation.tables",
]


def is_project_object(member):
    return str(getattr(member, "__module__", "")).startswith(("evidence_core", "validation"))


def iter_exports():
    for module in map(import_module, MODULES):
        defined_names = [
            name for name, member in vars(module).items() if getattr(member, "__module__", "") == module.__name__
        ]
        for name in getattr(module, "__all__", defined_names):
            member = getattr(module, name)
            if callable(member) and is_project_object(member) and not name.startswith("_"):
                yield f"{module.__name__}.{name}", member


def iter_documented_methods(classes):
    for owner, cls in classes.items():
        for name, member in inspect.getmembers(cls, inspect.isroutine):
            if (
                callable(member)
                and is_project_object(member)
                and not name.startswith("_")
                and re.search(rf"[.`]{name}[(`]", MANUAL)
            ):
                yield f"{owner}.{name}", member


def parse_sections(member):
    """The body of each numpydoc section, by its title."""
    _, *parts = re.split(r"(?m)^([A-Z][A-Za-z ]+)\n-{3,}\n", inspect.cleandoc(member.__doc__ or ""))
    return dict(zip(parts[::2], parts[1::2], strict=True))


def parse_entry_names(section):
    """The names that a section describes."""
    return {name for line in re.findall(r"(?m)^\S[^:\n]*", section) for name in re.findall(r"\w+", line)}


def get_parameter_names(member):
    return set(inspect.signature(member).parameters) - {"self"}


def has_raise(call):
    """Whether its own code names an exception. What it calls may raise more."""
    code = getattr(call.__init__ if inspect.isclass(call) else call, "__code__", None)
    return code is not None and any(name.endswith("Error") for name in code.co_names)


EXPORTED = dict(iter_exports())
CLASSES = {name: member for name, member in EXPORTED.items() if inspect.isclass(member)}
# A class with no Parameters is a result, which users read and do not make.
RESULTS = {name: cls for name, cls in CLASSES.items() if "Parameters" not in parse_sections(cls)}
CALLS = {name: member for name, member in EXPORTED.items() if name not in RESULTS} | dict(
    iter_documented_methods(CLASSES)
)


@pytest.mark.parametrize("name", CALLS)
def test_a_call_has_its_parameters_its_result_and_an_example(name):
    call = CALLS[name]
    doc_sections = parse_sections(call)
    assert get_parameter_names(call) - parse_entry_names(doc_sections.get("Parameters", "")) == set()
    if not inspect.isclass(call) and inspect.signature(call).return_annotation not in (None, "None"):
        assert "Returns" in doc_sections or "Yields" in doc_sections
    if has_raise(call):
        assert "Raises" in doc_sections
    owner, _, method = name.rpartition(".")
    is_in_the_example_of_its_class = owner in CLASSES and f".{method}(" in parse_sections(CLASSES[owner]).get(
        "Examples", ""
    )
    assert ">>> " in doc_sections.get("Examples", "") or is_in_the_example_of_its_class


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_has_its_attributes(name):
    result = RESULTS[name]
    if issubclass(result, Exception):
        assert result.__doc__
        return
    described = parse_entry_names(parse_sections(result).get("Attributes", ""))
    assert described
    fields = {field.name for field in dataclasses.fields(result)} if dataclasses.is_dataclass(result) else set()
    assert described - fields - set(dir(result)) - set(list_annotations(result)) == set()


def list_annotations(cls):
    return [name for base in cls.__mro__ for name in inspect.get_annotations(base)]


@pytest.mark.parametrize("name", [name for name, member in (EXPORTED | CALLS).items() if not name.endswith("Error")])
def test_a_signature_is_short(name):
    """One line, and half a line for each argument. An `ArrayLike` that is spelled out takes several."""
    member = (EXPORTED | CALLS)[name]
    assert len(str(inspect.signature(member))) <= 100 + 50 * len(get_parameter_names(member))
