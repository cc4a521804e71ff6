"""The terms that formulaic does not know: (x | g), ar1(time | g) and s(x, k=30, by=g)."""

import ast
import re
from typing import NamedTuple

from validation.tables.options import TableError

Terms = tuple[tuple[str, ...], ...]

RANDOM_SYNTAX_MESSAGE = (
    "A random term is (1 | g), (x + z | g) with correlated slopes, (x || g) with independent ones, or (0 + x | g). "
    "The group may be nested, a/b, or an interaction, a:b. The term stands alone in the sum, as in y ~ x + (x | g)."
)
AR1_SYNTAX_MESSAGE = (
    "AR(1) noise is ar1(time) for one series, or ar1(time | g) for a series in each level of g. "
    "A formula has at most one such term, which stands alone in the sum."
)
SMOOTH_SYNTAX_MESSAGE = (
    "A smooth is s(x), of one column or expression, and stands alone in the sum. "
    "Its only options are the number of knots and a category, as in s(x, k=30, by=g)."
)
SPECIAL_FUNCTIONS = {"s": SMOOTH_SYNTAX_MESSAGE, "ar1": AR1_SYNTAX_MESSAGE, "_random": RANDOM_SYNTAX_MESSAGE}
"""The name of each special term's function, and the message for a misuse of it."""

_FACTOR = r"[\w.]+(?:\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))?"
_EFFECTS = rf"(?P<effects>(?:-\s*)?{_FACTOR}(?:\s*[-+]\s*{_FACTOR})*)"
_GROUPS = rf"(?P<groups>{_FACTOR}(?:\s*[:/]\s*{_FACTOR})*)"
_RANDOM = re.compile(rf"(?<=[~+])\s*\(\s*{_EFFECTS}\s*(?P<bar>\|\|?)\s*{_GROUPS}\s*\)")
_AR1 = re.compile(rf"(?<![\w.])ar1\(\s*(?P<time>{_FACTOR})\s*(?:\|\s*{_GROUPS}\s*)?\)")
_OPERAND = re.compile(rf"([-+:/]?)\s*({_FACTOR})")


class ParsedRandomTerm(NamedTuple):
    """Correlated effects for each combination of the categories in `groups`. `slopes` has the code of each x."""

    groups: tuple[str, ...]
    slopes: tuple[str, ...]
    has_intercept: bool


class ParsedAutoregression(NamedTuple):
    """The code of the time, and of the categories whose combinations are separate series."""

    time: str
    groups: tuple[str, ...]


class SmoothTerm(NamedTuple):
    """The code of x, the number of knots if the formula sets it, and the code of the category in `by=`, if any."""

    argument: str
    basis_size: int | None
    by: str | None


class SplitTerms(NamedTuple):
    ordinary: Terms
    random_terms: tuple[ParsedRandomTerm, ...]
    smooths: tuple[SmoothTerm, ...]
    autoregression: ParsedAutoregression | None


def rewrite_special_terms(code: str) -> str:
    """Write each random term and each ar1 term as Python calls, which formulaic takes for factors."""
    return _AR1.sub(_format_ar1_call, _RANDOM.sub(_format_random_calls, code))


def _format_random_calls(term: re.Match[str]) -> str:
    """Expand as lme4 does: a/b to the groups a and a:b, and (x || g) to (1 | g) + (0 + x | g)."""
    has_intercept, slopes = True, []
    for operator, code in _OPERAND.findall(term["effects"]):
        if code in ("0", "1"):
            has_intercept = (code == "1") != (operator == "-")
        elif operator == "-":
            raise TableError(RANDOM_SYNTAX_MESSAGE)
        elif code not in slopes:
            slopes.append(code)
    if not (has_intercept or slopes):
        raise TableError(RANDOM_SYNTAX_MESSAGE)
    blocks = [(slopes, has_intercept)]
    if term["bar"] == "||":
        blocks = [([], True)] * has_intercept + [([slope], False) for slope in slopes]
    calls = [
        f"_random([{', '.join(groups)}], [{', '.join(block_slopes)}], {block_has_intercept})"
        for groups in _list_groupings(term["groups"])
        for block_slopes, block_has_intercept in blocks
    ]
    return " " + " + ".join(calls)


def _format_ar1_call(term: re.Match[str]) -> str:
    groups = _list_groupings(term["groups"])[-1] if term["groups"] else []
    return f"ar1({term['time']}, [{', '.join(groups)}])"


def _list_groupings(text: str) -> list[list[str]]:
    """Return the declared categories of each grouping in `text`, from the outermost to the innermost."""
    groupings: list[list[str]] = [[]]
    for operator, code in _OPERAND.findall(text):
        if operator == "/":
            groupings.append(list(groupings[-1]))
        groupings[-1].append(code if code.startswith("C(") else f"C({code})")
    return groupings


def split_terms(terms: Terms) -> SplitTerms:
    """Split `terms` by kind. The straight lines of a smooth are ordinary terms."""
    ordinary, random_terms, smooths, autoregression = [], [], [], None
    for term in terms:
        nodes = [ast.parse(code, mode="eval").body for code in term]
        calls = [each for node in nodes for each in ast.walk(node) if _get_called_name(each) in SPECIAL_FUNCTIONS]
        match calls if calls == nodes else None:
            case [ast.Call(ast.Name("s"), [argument], keywords)]:
                smooths.append(_parse_smooth(argument, keywords))
            case [ast.Call(ast.Name("_random"), [ast.List(groups), ast.List(slopes), ast.Constant(has_intercept)])]:
                random_terms.append(ParsedRandomTerm(_unparse_all(groups), _unparse_all(slopes), bool(has_intercept)))
            case [ast.Call(ast.Name("ar1"), [time, ast.List(groups)], [])] if not autoregression and all(
                _get_called_name(group) == "C" for group in groups
            ):
                autoregression = ParsedAutoregression(ast.unparse(time), _unparse_all(groups))
            case _ if calls:
                raise TableError(SPECIAL_FUNCTIONS[str(_get_called_name(calls[0]))])
            case _:
                ordinary.append(term)
    for smooth in smooths:
        ordinary += _list_missing_linear_terms(smooth, ordinary)
    return SplitTerms(tuple(ordinary), tuple(random_terms), tuple(dict.fromkeys(smooths)), autoregression)


def _unparse_all(nodes: list[ast.expr]) -> tuple[str, ...]:
    return tuple(map(ast.unparse, nodes))


def _parse_smooth(argument: ast.expr, keywords: list[ast.keyword]) -> SmoothTerm:
    options = {keyword.arg: keyword.value for keyword in keywords}
    if options.keys() - {"k", "by"} or len(options) < len(keywords) or isinstance(argument, ast.Starred):
        raise TableError(SMOOTH_SYNTAX_MESSAGE)
    match options.get("k"):
        case None:
            basis_size = None
        case ast.Constant(int(value)) if value >= 3:
            basis_size = value
        case _:
            raise TableError("In a smooth, k is the number of knots: a whole number, 3 or more, as in s(x, k=30).")
    return SmoothTerm(ast.unparse(argument), basis_size, ast.unparse(options["by"]) if "by" in options else None)


def _list_missing_linear_terms(smooth: SmoothTerm, terms: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Return those of x, and with `by=g` of g and x:g, that `terms` lacks. poly(x, …) counts as x, and C(g) as g."""
    main_effects = [term[0] for term in terms if len(term) == 1]
    slope = next((code for code in main_effects if code.startswith(f"poly({smooth.argument},")), smooth.argument)
    required: list[tuple[str, ...]] = [(slope,)]
    if smooth.by is not None:
        declared = re.compile(rf"C\({re.escape(smooth.by)}[,)]")
        category = next(filter(declared.match, main_effects), smooth.by)
        required += [(category,), (slope, category)]
    return [term for term in required if set(term) not in map(set, terms)]


def _get_called_name(node: ast.AST) -> str | None:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None
