"""Patterns that classify a text cell as a number, a range, an amount with a unit, or a label."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

GROUP_SEPARATORS = " \u00a0\u202f\u2009'’"
NUMBER_PATTERNS = {
    mark: rf"^[-+−]?(([0-9]+|[1-9][0-9]{{0,2}}([{other}{GROUP_SEPARATORS}][0-9]{{3}})+)"
    rf"([{mark}][0-9]*)?|[{mark}][0-9]+)"
    r"([eE][-+−]?[0-9]+)?$|^[-+−]?(?i:inf|infinity)$"
    for mark, other in ((".", ","), (",", "."))
}
ANY_NUMBER_PATTERN = "|".join(NUMBER_PATTERNS.values())
MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
MONTH_ENDING = "uary|ruary|ch|il|e|y|ust|t|tember|ober|ember"
UNIT_PATTERN = r"\pZ?(?P<sign>[A-Z]{0,2}\p{Sc}|%)\pZ?"
# Amounts with a unit or a currency, accountants' negatives, and parts of dates.
_NUMBER_LIKE = (
    r"^\PL*\pN|\pN[.,]\pN|^([A-Z]{3} |[A-Z]{1,2}\p{Sc} ?|(?i:kr|rs|rp|fr)\.? )\pN"
    rf"|\b(?i:({MONTH})({MONTH_ENDING})?)\PL+\pN"
)
_BOUND = r"\p{Sc}?-?\d[\d.,:]* ?[%kK\p{Sc}]?"
# 18-24, 65+, 65 or over, <38, [50, 75), 1998/99, 1998 Q1, 1990s and 2nd.
_RANGE_LABEL = (
    rf"(?i)^{_BOUND} ?(([-–—]|to) ?<?{_BOUND}|\+|or|and|&)[\pL .]*$|^[<>≤≥]|^[\[(].+(, |,.*\]|;)|^\[.+,"
    r"|^\d{4}(/\d{2,4}|[- ]?[QHWM]\d+)$|^\d+(s|st|nd|rd|th)\b"
)
# 1. < HS Grad, 2) No, 3 = Poor and 4 - Agree, but no date such as 5. Jan or 5. März 2021.
_NUMBERED_LABEL = r"^\(?\d+([.):] +\S|[.)_]\pL| ?= ?\S| [-–] \D)"
_PARTIAL_DATE = rf"(?i)^\PL*({MONTH})({MONTH_ENDING})?\PL*$|[. ]\d{{4}}$"


def match_cells(text: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def has_unit(text: pa.Array) -> np.ndarray:
    is_numbered_label = match_cells(text, _NUMBERED_LABEL) & ~match_cells(text, _PARTIAL_DATE)
    return match_cells(text, _NUMBER_LIKE) & ~match_cells(text, _RANGE_LABEL) & ~is_numbered_label


def is_number(cell: str) -> bool:
    return bool(re.match(ANY_NUMBER_PATTERN, cell.strip()))


def normalise_text(text: str) -> str:
    """Strip padding from `text` and apply Unicode NFC normalisation."""
    return unicodedata.normalize("NFC", text.strip(" \t\r\n\0\u00a0\u200b\ufeff"))


def normalise_label(label: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")


def normalise_column_name(text: str) -> str:
    """Normalise `text` and collapse its whitespace to single spaces."""
    return " ".join(normalise_text(text).split())
