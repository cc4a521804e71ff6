"""Format Bayes factors, and round estimates to the precision of their SDs."""

import math

from validation.rendering.formatting import format_fixed, format_number, format_power_of_ten
from validation.tables.regression.records import Coefficient, TermScale

# The scale of Kass and Raftery (1995).
_STRENGTHS = ((150, "very strong"), (20, "strong"), (3, "moderate"))


def classify_strength(log_bayes_factor: float) -> str | None:
    """Return the Kass–Raftery label of `log_bayes_factor`, or None below a factor of 3."""
    return next((label for bound, label in _STRENGTHS if abs(log_bayes_factor) >= math.log(bound)), None)


def format_factor(log_factor: float) -> str:
    """Format exp(`log_factor`) to two significant digits. It is at least 1, and may overflow a float."""
    exponent, fraction = divmod(log_factor / math.log(10), 1)
    leading, carry = f"{10**fraction:.1e}".split("e")
    power = int(exponent) + int(carry)
    return (
        f"{leading}×{format_power_of_ten(power)}"
        if power >= 6
        else f"{float(f'{leading}e{power}'):,.{int(power < 1)}f}"
    )


def format_ratio(log_factor: float) -> str:
    return f"{format_factor(log_factor)} times"


def format_odds(log_bayes_factor: float) -> str:
    """Format a Bayes factor of at most 1 as odds."""
    return "1" if log_bayes_factor > -0.05 else f"1 : {format_factor(-log_bayes_factor)}"


def format_percent(fraction: float) -> str:
    return "<0.1%" if fraction < 0.001 else ">99.9%" if fraction > 0.999 else f"{fraction:.1%}"


def format_coefficient(coefficient: Coefficient) -> tuple[str, str]:
    """Format the estimate and the SD of `coefficient`, rounded at the SD's second significant digit."""
    estimate, sd = coefficient.estimate, coefficient.sd
    if estimate is None or sd is None:
        return "not determined", ""
    return _round_to_sd(estimate, sd, estimate), _round_to_sd(sd, sd, estimate) if 0 < sd < math.inf else format_number(
        sd
    )


def format_sd(scale: TermScale) -> tuple[str, str]:
    """Return the posterior median of a term's SD, and its interval."""
    return format_number(scale.sd_median), f"{format_number(scale.sd_low)} to {format_number(scale.sd_high)}"


def format_interval(mean: float, low: float, high: float) -> list[str]:
    """Format `mean`, `low` and `high`, rounded as if their SD were a quarter of the interval."""
    if math.isnan(mean):
        return ["none", "", ""]
    return [_round_to_sd(value, (high - low) / 4, value) for value in (mean, low, high)]


def _round_to_sd(value: float, sd: float, estimate: float) -> str:
    """Round `value` at the second significant digit of `sd`, in exponent notation if `estimate` needs it."""
    if not 0 < sd < math.inf:
        return format_number(value, 6)
    last_digit_exponent = math.floor(math.log10(sd)) - 1
    if -8 <= last_digit_exponent <= 4 and abs(estimate) < 1e7:
        return format_fixed(round(value, -last_digit_exponent), -last_digit_exponent if last_digit_exponent < 0 else 0)
    digits = math.floor(math.log10(max(abs(value), sd))) - last_digit_exponent
    return f"{value:.{min(digits, 15)}e}".replace("-", "−")
