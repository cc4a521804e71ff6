"""Formatting of numbers, lists and sentences."""

import math
import re
from collections.abc import Iterable

_SUPERSCRIPT = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def format_number(value: float | str | None, digits: int = 3) -> str:
    """Round `value` to `digits` significant digits. Accept "inf" and "nan" as strings; format None as a dash."""
    if value is None:
        return "–"
    value = float(value)
    if not math.isfinite(value):
        return {math.inf: "∞", -math.inf: "−∞"}.get(value, "NaN")
    sign, magnitude = "−" if value < 0 else "", abs(value)
    mantissa, exponent = f"{magnitude:.{digits - 1}e}".split("e")
    if 3 <= int(exponent) < 5 and digits < 6:
        return f"{sign}{magnitude:,.0f}" if magnitude >= 1000 else f"{sign}1,000"
    if -5 < int(exponent) < max(5, digits):
        return f"{sign}{float(f'{mantissa}e{exponent}'):.15g}"
    mantissa, power = f"{float(mantissa):.15g}", format_power_of_ten(int(exponent))
    return f"{sign}{power}" if mantissa == "1" else f"{sign}{mantissa}×{power}"


def escape_unprintable(text: str) -> str:
    """Replace the unprintable characters of `text`, such as terminal control codes, with escape sequences."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def escape_control_characters(text: str) -> str:
    """Apply `escape_unprintable` to `text`, except for line feeds, tabs and typographic spaces."""
    return re.sub(r"[^\n\t\u00a0\u2009\u202f]+", lambda run: escape_unprintable(run[0]), text.replace("\r\n", "\n"))


def format_power_of_ten(exponent: int) -> str:
    return "10" + str(exponent).translate(_SUPERSCRIPT)


def format_fixed(value: float | str | None, decimals: int, sign: str = "") -> str:
    """Round `value` to `decimals` decimal places. Pass "+" as `sign` to show the sign of positive values."""
    if value is None or not abs(float(value)) < 1e7:
        return format_number(value)
    return f"{float(value):{sign}z.{decimals}f}".replace("-", "−")


def format_count(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_list(items: Iterable[str]) -> str:
    """Join `items` as "a, b and c"."""
    *leading, last = items
    return f"{', '.join(leading)} and {last}" if leading else last


def format_sentence(clause: str) -> str:
    """Capitalise `clause` and end it with a full stop. A leading symbol, such as α or t, keeps its case."""
    opens_with_word = re.match(r"[a-z]{2,}\b|a ", clause) and not clause.startswith("log ")
    return f"{clause[0].upper() + clause[1:] if opens_with_word else clause}".rstrip(".") + "."
