"""The properties that every model derives from its `Summary`."""

from evidence_core._labels import Names
from evidence_core._reduction.fingerprint import Fingerprint
from evidence_core._reduction.summary import Summary


class SummaryProperties:
    """A mixin for a model whose rows are summarised in `summary`."""

    summary: Summary

    @property
    def rows(self) -> int:
        """n, the number of observations."""
        return self.summary.rows

    @property
    def columns(self) -> int:
        """k, the number of weights. It does not count an intercept."""
        return self.summary.columns

    @property
    def rank(self) -> int:
        """The rank of the design, once centred if there is an intercept."""
        return self.summary.rank_analysis.rank

    @property
    def intercept(self) -> bool:
        """Whether the model has an intercept."""
        return self.summary.intercept

    @property
    def names(self) -> Names | None:
        """The labels of the design's columns, if it had any."""
        return self.summary.names

    @property
    def fingerprint(self) -> Fingerprint | None:
        """A checksum that is equal for models of the same targets in the same order."""
        return self.summary.fingerprint
