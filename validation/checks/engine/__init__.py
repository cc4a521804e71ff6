"""The machinery that runs checks: cases, error bounds, shrinking and records. Claims import these names."""

# ruff: noqa: F401
from validation.checks.engine.context import CheckContext, to_balls, to_rounded_balls
from validation.checks.engine.discrepancy import (
    Ball,
    Discrepancies,
    Discrepancy,
    InvalidResultError,
    check_true,
    compare_at_most,
    compare_close,
    equal,
    require_finite,
)
from validation.checks.engine.registry import Claims, claim, skip_in_quick_mode
