"""Evidences and Bayes factors that other people published, each to its printed digits."""

from evidence_core import GPrior, LinearModel, all_subsets, compare
from validation.oracles import published


def printed_like(value, printed):
    return f"{value:.{len(printed.partition('.')[2])}f}"


def test_hald_through_compare_and_all_subsets():
    """The report holds `integrate` to these values, and to those of radiata pine."""
    design, targets = published.load_table("hald")
    models = {str(j): LinearModel(design[:, list(j)], targets, intercept=True) for j in [*published.HALD, ()]}
    ranking = compare(models, GPrior(13))
    subsets = all_subsets(LinearModel(design, targets, intercept=True), GPrior(13), names=list("0123"))
    for columns, printed in published.HALD.items():
        assert printed_like(ranking.log_bayes_factor(str(columns), against="()"), printed) == printed
        assert printed_like(subsets[map(str, columns)].log_bayes_factor, printed) == printed
