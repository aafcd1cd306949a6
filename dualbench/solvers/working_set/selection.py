"""Selects the working set: the variables that the next subproblem may move.

A variable can move only if another compensates in the equalities, so each direction of each group of
variables gets an equal part of a working set.

Shrinking removes the variables that are firmly on a bound, so that iterations skip their rows of K. It is a
heuristic: every status is decided on all variables.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dualbench.solvers.records import Array
from dualbench.solvers.working_set.equalities import Equalities
from dualbench.solvers.working_set.records import BoxQP

_MIN_SHRUNK_SIZE = 2000
# A variable is removed if its reduced cost is this multiple of a cost's typical change in one iteration.
_MARGIN_FACTOR = 3.0
_DRIFT_DECAY = 0.7
_MAX_KEPT_FRACTION = 0.7
_MAX_GROUP_COUNT = 6
_FIRST_ENTERING, _MIN_ENTERING = 64, 100
_ENTERING_PER_FREE, _ENTERING_PER_ROOT = 0.5, 4.0
# Above this damping a subproblem takes few steps whatever its size, so twice as many variables enter.
_STIFF_DAMPING = 0.05
_TREND_DECAY = 0.6


class Selector:
    """No working set has more than `capacity` variables. `damping` is that of the last iteration."""

    def __init__(self, equalities: Equalities, capacity: int) -> None:
        self.capacity, self.damping = capacity, 0.0
        self._random = np.random.default_rng(0)
        self._max_entering = _FIRST_ENTERING
        self.set_equalities(equalities)

    def set_equalities(self, equalities: Equalities) -> None:
        """Select among the variables of `equalities` from now on."""
        self._equalities, self._newest = equalities, np.zeros(0, dtype=int)
        self._trend = np.zeros(len(equalities.sign))

    def select_variables(self, cost: Array, can_rise: Array, can_fall: Array, margin: float) -> Array:
        """Return the free variables and some bound ones or, if they exceed `capacity`, the worst violators.

        A variable whose reduced cost holds it on its bound by more than `margin` is excluded.
        """
        self._trend = _TREND_DECAY * self._trend + cost
        free = (can_rise & can_fall).nonzero()[0]
        rising = np.where(can_rise & can_fall, cost < 0, can_rise)
        violations = np.where(rising, -cost, cost)
        if len(free) > 0.85 * self.capacity:
            return self._select_worst(violations, rising, (can_rise | can_fall) & (violations >= -margin))
        min_count = _ENTERING_PER_ROOT * len(cost) ** 0.5 * (2 if self.damping > _STIFF_DAMPING else 1)
        target_count = max(_MIN_ENTERING, _ENTERING_PER_FREE * len(free), min_count)
        entering = min(int(target_count), self._max_entering, self.capacity - len(free))
        self._max_entering = min(2 * self._max_entering, self.capacity)
        bound = ((can_rise ^ can_fall) & (violations >= -margin)).nonzero()[0]
        if len(bound) > entering:
            # The worst violators are similar: moving a few corrects the rest, so a random choice gains more.
            # Persistent violators go first, since the others may be transient noise.
            is_persistent, amounts = (self._trend[bound] < 0) == rising[bound], violations[bound]
            priority = np.where(amounts > 0, is_persistent + self._random.random(len(bound)), amounts)
            bound = self._select_balanced(bound, priority, rising, entering)
        return np.concatenate([free, bound])

    def _select_worst(self, violations: Array, rising: Array, eligible: Array) -> Array:
        """Select by violation. Half of each set is kept for a second iteration, which prevents zigzagging."""
        kept = self._newest[eligible[self._newest]][: self.capacity // 2]
        eligible[kept] = False
        others = eligible.nonzero()[0]
        self._newest = self._select_balanced(others, violations[others], rising, self.capacity // 2)
        return np.concatenate([kept, self._newest])

    def _select_balanced(self, candidates: Array, priority: Array, rising: Array, count: int) -> Array:
        equalities = self._equalities
        groups = equalities.columns.shape[1]
        side, sides = rising[candidates] == (equalities.sign[candidates] > 0), 2
        if 1 < groups <= _MAX_GROUP_COUNT:
            side, sides = side + 2 * equalities.group[candidates], 2 * groups
        quota, selected = max(count // sides, 1), []
        for index in range(sides):
            members = (side == index).nonzero()[0]
            if len(members) > quota:
                members = members[(-priority[members]).argpartition(quota)[:quota]]
            selected.append(candidates[members])
        return np.concatenate(selected)


class ActiveProblem(NamedTuple):
    """The full problem restricted to `variables`. The other variables act only through Kc."""

    variables: Array
    problem: BoxQP
    equalities: Equalities

    def restrict_to(self, kept: Array, x: Array) -> ActiveProblem:
        problem, old = self.problem.select_variables(kept), self.equalities
        E = old.E.take(kept, 1)
        e = E @ x[kept] + old.compute_residual(x)
        equalities = replace(old, E=E, e=e, group=old.group[kept], sign=old.sign[kept])
        return ActiveProblem(self.variables[kept], replace(problem, e=e * old.scale), equalities)


class Shrinker:
    """Estimates how far the reduced costs move between iterations."""

    def __init__(self) -> None:
        self._drift = 0.0
        self._cost = np.zeros(0)

    def find_active(self, cost: Array, can_rise: Array, can_fall: Array) -> Array | None:
        """Return the variables that may still move, or None if they are too many for shrinking to pay."""
        previous, self._cost = self._cost, cost
        if len(cost) < _MIN_SHRUNK_SIZE or len(previous) != len(cost):
            return None
        self._drift = max(float(np.abs(cost - previous).mean()), _DRIFT_DECAY * self._drift)
        margin = _MARGIN_FACTOR * self._drift
        is_active = (can_rise & (cost <= margin)) | (can_fall & (cost >= -margin))
        if not 0 < np.count_nonzero(is_active) < _MAX_KEPT_FRACTION * len(cost):
            return None
        self._cost = cost[is_active]
        return is_active.nonzero()[0]
