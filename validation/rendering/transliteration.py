"""Text for a stream whose encoding lacks mathematical symbols, such as a cp1252 pipe on Windows."""

import re
import unicodedata
from typing import TextIO

_SUPERSCRIPT_RUN = re.compile("[⁻⁺⁰¹²³⁴⁵⁶⁷⁸⁹ⁿ]+")
_ASCII_SYMBOLS = str.maketrans(
    dict(zip("−–—×÷·‘’“”✓✗", "---x/*''\"\"+x", strict=True))
    | {"±": "+/-", "≤": "<=", "≥": ">=", "≈": "~", "∞": "inf", "√": "sqrt ", "‖": "||", "½": "1/2", "ᵀ": "^T"}
)
_GREEK_NAME = re.compile(r"GREEK (?:SMALL|CAPITAL) LETTER (\w+)")


def transliterate_for_stream(text: str, stream: TextIO | None) -> str:
    """Replace each character that `stream` cannot encode, so that 10⁶ becomes 10^6 and σ becomes sigma."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    if text.isascii() or _can_encode(text, encoding):
        return text

    def replace_exponent(run: re.Match[str]) -> str:
        return run[0] if _can_encode(run[0], encoding) else "^" + unicodedata.normalize("NFKC", run[0])

    characters = _SUPERSCRIPT_RUN.sub(replace_exponent, text)
    return "".join(each if _can_encode(each, encoding) else _convert_to_ascii(each) for each in characters)


def _can_encode(text: str, encoding: str) -> bool:
    return text.encode(encoding, errors="replace").decode(encoding) == text


def _convert_to_ascii(character: str) -> str:
    """Return an ASCII equivalent of `character`, or its escape sequence if it has none."""
    if greek := _GREEK_NAME.fullmatch(unicodedata.name(character, "")):
        name = greek[1].replace("LAMDA", "LAMBDA")
        return name.lower() if character.islower() else name.title()
    symbol = unicodedata.normalize("NFKC", character.translate(_ASCII_SYMBOLS))
    return symbol if symbol.isascii() else ascii(character)[1:-1]
