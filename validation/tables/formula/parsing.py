"""Parse a formula into terms with formulaic's parser.

Each column name is first replaced by an alias made from its index. No text from a file therefore reaches the parser or
Python, and a column may have any name, such as `log`, `yield` or `Sepal.Length`.
"""

import ast
import builtins
import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from keyword import iskeyword
from typing import TypeAlias

import formulaic
import numpy as np
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Token
from formulaic.transforms import TRANSFORMS

from validation.rendering.formatting import escape_unprintable
from validation.tables.formula.special_terms import (
    RANDOM_SYNTAX_MESSAGE,
    SPECIAL_FUNCTIONS,
    ParsedAutoregression,
    ParsedRandomTerm,
    SmoothTerm,
    SplitTerms,
    Terms,
    rewrite_special_terms,
    split_terms,
)
from validation.tables.io.cells import is_number, normalise_column_name, normalise_text
from validation.tables.io.table import TableSource
from validation.tables.options import MAX_PRODUCTS, TableError, quote_text

Node: TypeAlias = ASTNode | Token

_ALIAS = r"_column([0-9]+)_"
_DECLARED = re.compile(rf"C\({_ALIAS}[,)]")
_TOKEN_PATTERN = re.compile(
    r"""`(?P<ticked>[^`]*)`|\bQ\(\s*(?P<mark>["'])(?P<asked>.*?)(?P=mark)\s*\)|"[^"]*"|'[^']*'"""
    r"|(?<![\w.])(?P<word>[^\W\d]\w*(?:\.\w+)*)(?P<after>\s*(?:\(|=(?!=)))?"
)
_BAR_IN_BRACKETS = re.compile(r"(?<![\w`])\([^()]*(\([^()]*\)[^()]*)*\|")
_FUNCTION_SYNONYMS = {"ln": "log", "factor": "C", "c": "C", "ns": "cr"}
_PARSER = DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.TWOSIDED)


def format_alias(index: int) -> str:
    return f"_column{index}_"


def extract_words(text: str) -> set[str]:
    """Return the case-folded words of `text` that may be column names."""
    words = (token["ticked"] or token["asked"] or token["word"] for token in _TOKEN_PATTERN.finditer(text))
    return {normalise_column_name(word).casefold() for word in words if word}


def restore_column_names(code: str, names: Sequence[str]) -> str:
    """Replace each alias in `code` by its entry in `names`."""
    return re.sub(_ALIAS, lambda match: names[int(match[1])], code)


def find_column_indices(code: str) -> set[int]:
    return set(map(int, re.findall(_ALIAS, code)))


def get_column_index(name: str, table: TableSource) -> int:
    if not name.strip() or (index := table.find_column(name)) is None:
        raise _build_unknown_column_error(name, table)
    if (count := table.names.count(table.names[index])) > 1:
        raise TableError(f"There are {count} columns called {quote_text(name)} in {table.name}. Rename all but one.")
    return index


@dataclass(frozen=True)
class Formula:
    """A parsed formula. Each term is a tuple of factors, each factor is Python code, and () is the intercept.

    `nesting_codes` has the left operand of each /. `noise_group` is the code of the category in `noise_by`.
    """

    text: str
    response: str
    terms: Terms
    random_terms: tuple[ParsedRandomTerm, ...]
    smooths: tuple[SmoothTerm, ...]
    autoregression: ParsedAutoregression | None
    nesting_codes: tuple[str, ...]
    noise_group: str | None = None

    @classmethod
    def parse(cls, text: str, table: TableSource, reserved_columns: Collection[int | None] = ()) -> "Formula":
        """Parse `text`. A dot expands to all other columns except `reserved_columns` and declared categories."""
        code = rewrite_special_terms(_replace_names_with_aliases(text, table))
        available = {index for index, name in enumerate(table.names) if name and index not in reserved_columns}
        try:
            tree = _parse_and_check_tree(code, text, table)
            left, right = _parse_sides(code, available)
            declared = _find_declared_categories(split_terms(right))
            if declared and "." in _collect_symbols(tree):
                left, right = _parse_sides(code, available - declared)
        except (FormulaicError, SyntaxError, RecursionError, TypeError, StopIteration) as error:
            if _BAR_IN_BRACKETS.search(code):
                raise TableError(RANDOM_SYNTAX_MESSAGE) from None
            cause = str(getattr(error, "msg", error)).partition("\n")[0]
            raise TableError(f"{quote_text(text)} is not a valid formula: {_format_code(cause, table)}") from None
        if len(left) != 1 or len(left[0]) != 1:
            raise TableError(f"{quote_text(text)} needs one response before the ~. Write arithmetic as I(a + b).")
        nests = [node for node in _walk_tree(tree) if _get_symbol(node) == "/"]
        nesting_codes = tuple(" ".join(_collect_symbols(_get_operands(node)[0])) for node in nests)
        return cls(text, left[0][0], *split_terms(right), nesting_codes)

    @property
    def codes(self) -> list[str]:
        """The code of every factor on the right-hand side."""
        return [*(code for term in self.terms for code in term), *self.covariance_codes]

    @property
    def covariance_codes(self) -> list[str]:
        """The code of every factor in the random terms and the noise structure."""
        codes = [code for term in self.random_terms for code in (*term.groups, *term.slopes)]
        if self.autoregression:
            codes += [self.autoregression.time, *self.autoregression.groups]
        return [*codes, self.noise_group] if self.noise_group else codes

    def reject_ratios(self, categories: Collection[int]) -> None:
        """Reject a / whose left operand is not one of `categories`, since division was probably intended."""
        for code in self.nesting_codes:
            if "C(" not in code and find_column_indices(code).isdisjoint(categories):
                raise TableError(f"In {quote_text(self.text)}, / does not divide. Write I(a / b), or a + a:b to nest.")

    @property
    def reuses_response(self) -> bool:
        """Whether the terms use every column of the response without a lag."""
        factors = (code for code in self.codes if not re.search(r"\b(lag|shift)\(", code))
        return find_column_indices(self.response) <= find_column_indices(" ".join(factors))

    def iter_column_uses(self, *, response: bool = True) -> Iterator[tuple[int, bool]]:
        """Yield the index of each column reference, and whether it has the form C(column)."""
        for code in [self.response, *self.codes] if response else self.codes:
            for match in re.finditer(rf"(\bC\()?{_ALIAS}([,)])?", code):
                yield int(match[2]), bool(match[1] and match[3])

    def has_lower_order_terms(self, factor: str) -> bool:
        """Return whether each term with `factor` also occurs without it, so that the span is shift-invariant."""
        present = set(map(frozenset, self.terms))
        return all(term - {factor} in present for term in present)


def _parse_sides(code: str, available: set[int]) -> list[Terms]:
    context = {"__formulaic_variables_available__": list(map(format_alias, sorted(available)))}
    parsed = formulaic.Formula(code, _parser=_PARSER, _context=context)
    return [
        tuple(tuple(factor.expr for factor in term.factors if factor.expr != "1") for term in side)
        for side in (parsed.lhs, parsed.rhs)  # type: ignore[attr-defined]
    ]


def _find_declared_categories(terms: SplitTerms) -> set[int]:
    """Return the columns that form a term as C(column), or that group a random term or an ar1 term."""
    codes = [term[0] for term in terms.ordinary if len(term) == 1]
    codes += [code for term in (*terms.random_terms, terms.autoregression) if term for code in term.groups]
    return {int(match[1]) for match in map(_DECLARED.match, codes) if match}


def _replace_names_with_aliases(text: str, table: TableSource) -> str:
    text = normalise_text(text)
    unquoted = _TOKEN_PATTERN.sub(lambda token: token[0] if token["word"] else "\0", text)
    for name in table.names:
        needs_backticks = re.search(r"[^\w.]|^\d", name) and re.search(r"[^\W\d]", name)
        if needs_backticks and name in unquoted and re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", unquoted):
            raise TableError(
                escape_unprintable(f"Put the column name in backticks, and the formula in single quotes: `{name}`")
            )
    return _TOKEN_PATTERN.sub(lambda token: _replace_token(token, table), text)


def _replace_token(token: re.Match[str], table: TableSource) -> str:
    for name in token.group("asked", "ticked"):
        if name is not None:
            return format_alias(get_column_index(name, table))
    if not token["word"]:
        return token[0]
    parts = token["word"].split(".")
    is_module = len(parts) > 1 and parts[0] in ("np", "contr")
    is_reserved = parts[0] in TRANSFORMS or iskeyword(parts[0])
    # Where an operand is expected, a reserved word also matches a column that differs in case: yield for YIELD.
    is_operand = token.string[: token.start()].rstrip()[-1:] in "~+-*/:^|("
    is_column = parts[0] in table.names or token["word"] in table.names
    is_column |= is_operand and table.find_column(parts[0]) is not None
    if is_module or (is_reserved and not is_column):
        return token[0]
    if token["after"]:  # The last part is a function or an argument: x.mean() is a method of the column x.
        parts.pop()
    for length in range(len(parts), 0, -1):
        name = ".".join(parts[:length])
        if (index := table.find_column(name)) is not None:
            return format_alias(index) + token[0].removeprefix(name)
    return token[0]


def _walk_tree(tree: Node) -> Iterator[Node]:
    stack = [tree]
    while stack:
        node = stack.pop()
        yield node
        stack += _get_operands(node)


def _get_symbol(node: Node) -> str:
    return node.token if isinstance(node, Token) else node.operator.symbol


def _get_operands(node: Node) -> list[Node]:
    return [] if isinstance(node, Token) else list(node.args)


def _collect_symbols(tree: Node) -> set[str]:
    return set(map(_get_symbol, _walk_tree(tree)))


def _format_code(code: str, table: TableSource) -> str:
    return escape_unprintable(restore_column_names(code, table.names))


def _parse_and_check_tree(code: str, text: str, table: TableSource) -> Node:
    """Parse `code`, limit its number of terms, and reject what formulaic would silently drop."""
    tree = _PARSER.get_ast(code)
    if tree is None or _get_symbol(tree) != "~" or len(_get_operands(tree)) != 2 or code.endswith("~"):
        raise TableError(f'{quote_text(text)} needs a response, a ~ and then its terms, as in "y ~ x".')
    counts: dict[int, int] = {}
    for node in reversed(list(_walk_tree(tree))):  # Operands come first. A long sum is too deep to recurse.
        if isinstance(node, Token):
            _require_known_names(node, table)
        else:
            _reject_arithmetic(node, table)
        counts[id(node)] = _count_terms(node, [counts[id(each)] for each in _get_operands(node)], table)
        if counts[id(node)] > MAX_PRODUCTS:
            raise TableError(
                f"A formula may multiply out to {MAX_PRODUCTS:,} products at most. Use fewer interactions."
            )
    return tree


def _count_terms(node: Node, counts: list[int], table: TableSource) -> int:
    """Return an upper bound on the number of terms in `node`, given the `counts` of its operands."""
    match _get_symbol(node):
        case ".":
            return len(table.names)
        case ":":
            return math.prod(counts)
        case "*":
            return math.prod(counts) + sum(counts)
        case "**" | "^" if (exponent := _get_symbol(_get_operands(node)[1])).isdecimal():
            return counts[0] ** min(int(exponent), 64)
    return max(sum(counts), 1)


def _reject_arithmetic(node: ASTNode, table: TableSource) -> None:
    """Reject a formula operator that was probably intended as a power or a subtraction."""
    symbol = _get_symbol(node)
    match _get_operands(node):
        case [Token(token=base), Token(token=other)] if symbol in ("**", "^") or (symbol in "*:" and base == other):
            name = _format_code(base, table)
            power = "2" if symbol in "*:" else other
            raise TableError(
                f"In a formula, {symbol} does not make a power. Write I({name}**{power}) or poly({name}, {power})."
            )
        case [left, Token(token=removed)] if (
            symbol == "-" and find_column_indices(removed) and _collect_symbols(left).isdisjoint((removed, "."))
        ):
            name = _format_code(removed, table)
            raise TableError(f"In a formula, - removes a term, and {name} is not one. To subtract, write I(a - b).")


def _require_known_names(token: Token, table: TableSource) -> None:
    if token.kind is Token.Kind.NAME and not re.fullmatch(_ALIAS, token.token):
        raise _build_unknown_column_error(restore_column_names(token.token, table.names), table)
    if token.kind is not Token.Kind.PYTHON:
        return
    nodes = list(ast.walk(ast.parse(token.token)))
    names = [node for node in nodes if isinstance(node, ast.Name) and not re.fullmatch(_ALIAS, node.id)]
    known = {*TRANSFORMS, *(node.arg for node in nodes if isinstance(node, ast.arg))}
    known |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    for name in names:
        if name in called and name.id not in {*known, *SPECIAL_FUNCTIONS} and not hasattr(builtins, name.id):
            replacement = (
                f"np.{name.id}" if isinstance(getattr(np, name.id, None), np.ufunc) else _FUNCTION_SYNONYMS.get(name.id)
            )
            hint = (
                f"Write {replacement}(...)."
                if replacement
                else "Formulas have log, exp, poly, bs, s, ar1, C, I and np.NAME."
            )
            raise TableError(f"There is no function {name.id}. {hint}")
        if name not in called and name.id not in {*known, "int", "float", "str", "bool"}:
            raise _build_unknown_column_error(name.id, table)


def _build_unknown_column_error(name: str, table: TableSource) -> TableError:
    names = {each.casefold(): each for each in table.names if each}
    suggestions = [names[each] for each in get_close_matches(name.casefold(), names)]
    suggestions += [each for key, each in names.items() if name and name.casefold() in key and each not in suggestions]
    if suggestions:
        hint = f"Did you mean {' or '.join(map(quote_text, suggestions[:4]))}?"
    elif 2 * sum(map(is_number, names)) > len(names):
        hint = "Its first row holds numbers: add a row of column names above them."
    else:
        hint = f"It has {', '.join(map(quote_text, list(names.values())[:12]))}{', …' if len(names) > 12 else '.'}"
    return TableError(f"There is no column {quote_text(name)} in {table.name}. {hint}")
