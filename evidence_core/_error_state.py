"""Public calls run under NumPy's default floating-point error state, apart from what the caller has set to ignore.

The formulae rely on IEEE arithmetic: a negligible term underflows to zero. Under `np.errstate(all="raise")` that would
abort a correct computation. Results compute their fields lazily, so properties are entry points too.
"""

import inspect
import sys
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import cached_property, wraps
from typing import Any

import numpy as np

_SPECIAL_METHODS = frozenset({"__init__", "__add__", "__getitem__", "__repr__", "__str__", "_repr_html_"})

# A public call made by the core itself keeps the error state that its caller set.
_is_inside_core: ContextVar[bool] = ContextVar("is_inside_core", default=False)
_isolated_classes: set[type] = set()


def isolate_error_state(module_name: str, names: Iterable[str] | None = None) -> None:
    """Wrap the functions, and the public members of the classes, that a public module exports.

    `names` defaults to the public names that the module itself defines.
    """
    module = sys.modules[module_name]
    if names is None:
        defined_names = [
            name for name, value in vars(module).items() if getattr(value, "__module__", "") == module_name
        ]
        names = [name for name in defined_names if not name.startswith("_")]
    for name in names:
        value = getattr(module, name)
        if inspect.isclass(value):
            for base in value.__mro__:
                _isolate_class(base)
        elif inspect.isfunction(value):
            wrapper = _wrap_function(value)
            setattr(module, name, wrapper)
            setattr(sys.modules[value.__module__], name, wrapper)  # where pickle looks the function up


def _isolate_class(cls: type) -> None:
    if cls in _isolated_classes or cls.__module__.partition(".")[0] != __package__:
        return
    _isolated_classes.add(cls)
    for name, member in list(vars(cls).items()):
        if name.startswith("_") and name not in _SPECIAL_METHODS:
            continue
        if isinstance(member, cached_property):
            member.func = _wrap_function(member.func)
        elif isinstance(member, property) and member.fget:
            setattr(cls, name, member.getter(_wrap_function(member.fget)))
        elif isinstance(member, classmethod | staticmethod):
            setattr(cls, name, type(member)(_wrap_function(member.__func__)))
        elif inspect.isfunction(member):
            setattr(cls, name, _wrap_function(member))


def _wrap_function(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call_with_default_error_state(*arguments: Any, **keywords: Any) -> Any:
        if _is_inside_core.get():
            return function(*arguments, **keywords)
        token = _is_inside_core.set(True)
        try:
            modes: dict[str, Any] = {kind: "warn" for kind, mode in np.geterr().items() if mode != "ignore"}
            modes["under"] = "ignore"
            with np.errstate(**modes):
                return function(*arguments, **keywords)
        finally:
            _is_inside_core.reset(token)

    return call_with_default_error_state
