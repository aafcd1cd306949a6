"""The exact data from which a floating-point QP was rounded."""

from dualbench.solvers.exact.records import RationalQP
from dualbench.solvers.records import Array
from dualbench.solvers.transforms import ExactValues


class DataSource:
    """By default the QP's own floats are the data."""

    # Whether the QP's constants were computed from the data, and so may have been rounded.
    is_lowered = False

    def is_exact(self) -> bool:
        """Return True if all data are literals or integers, even if the QP's floats are inexact."""
        return False

    def lower_exactly(self) -> RationalQP | None:
        """Return the QP in rational arithmetic, or None if its floats are to be read as rationals."""
        return None

    def evaluate_exactly(self, x: Array) -> ExactValues | None:
        """Return the values at `x` from the data, or None if the QP's floats are to be used."""
        return None
