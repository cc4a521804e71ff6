"""The result depends neither on the caller's floating-point error state nor on the order of a table's columns."""

import numpy as np

from validation.checks.claims import guarantee, options
from validation.checks.claims.integrals import QUADRATURE_TOLERANCE
from validation.checks.engine import CheckContext, Claims, Discrepancies, check_true, claim, compare_close
from validation.checks.engine.domains import Domain
from validation.checks.engine.error_bounds import SD_TOLERANCE, compute_log_evidence_bound
from validation.strategies import Case, Recipe

checks = Claims()


SIGNAL_CASES = Domain(
    "well-conditioned",
    "A weak signal in few rows, and a strong one in many",
    "mathematics",
    None,
    lambda: [options.build_example(), Recipe(200, 3, condition=0.5, signal_to_noise=3).build()],
)


@checks.add("library/error-state", SIGNAL_CASES, needs={"strict_integral"}, witness="Quadrature over g")
@claim('The marginal likelihood and posterior SDs are unchanged under np.errstate(all="raise").')
def check_error_state(context: CheckContext, case: Case) -> Discrepancies:
    result = context.subject.strict_integral(case.design, case.targets)
    yield check_true("no FloatingPointError is raised", not result.has_raised)
    if not result.has_raised:
        exact = context.oracles.evaluate(guarantee.certify_zellner, case)
        yield compare_close(
            "log Z",
            result.log_evidence,
            exact.log_evidence,
            compute_log_evidence_bound(case, exact.log_evidence) + QUADRATURE_TOLERANCE,
        )
        _, sd = exact.compute_moments()
        yield compare_close("the SDs", result.sd, sd, SD_TOLERANCE * sd, sd)


@checks.add("library/arrow", SIGNAL_CASES, needs={"arrow_prediction"}, witness="Ball arithmetic")
@claim("The columns of an Arrow table are matched by label, and a dictionary column is refused.")
def check_arrow_table(context: CheckContext, case: Case) -> Discrepancies:
    order = np.roll(np.arange(case.shape[1]), 1).tolist()
    yield check_true(
        "categories are refused", context.subject.arrow_prediction(*case.arguments, order, True).is_refused
    )
    result = context.subject.arrow_prediction(*case.arguments, order, False)
    yield check_true("numbers are accepted", not result.is_refused)
    if not result.is_refused:
        mean, sd, _ = context.oracles.certify(case).predict(case.design)
        yield compare_close("the prediction from reordered columns", result.predicted, mean, SD_TOLERANCE * sd, sd)
