"""A bound on how far a point of a box problem is from the optimal value, by weak duality.

The problem minimises F(x) = ½xᵀQx + qᵀx on a box, with Ex = e. For any t and multipliers μ,

    F* ≥ −½t² xᵀQx − t μᵀe + the minimum of (tQx + q + tEᵀμ)ᵀz over the box.

This is the primal's value at t times the recovered point, with its slacks at their best. A t just above 1
turns a margin that is missed by the tolerance into one that is met.
"""

from typing import Any, NamedTuple

import numpy as np

from dualbench.solvers.precision import DATA_EPSILON
from dualbench.solvers.records import Array
from dualbench.solvers.working_set.newton import compute_violations

# An infinite bound in a direction of descent is replaced by this multiple of the largest entry of x.
_RADIUS = 10.0
_TINY = 1e-300


class BoxPoint(NamedTuple):
    """Arrays with the variables along the last axis; earlier axes hold separate problems.

    `cost` is the reduced cost `gradient` + Eᵀμ. diag(Q) is `kernel_diagonal` + `diagonal`.
    """

    x: Array
    gradient: Array
    cost: Array
    q: Array
    lower: Array
    upper: Array
    diagonal: Array
    kernel_diagonal: Array


def _bound_gap_at(point: BoxPoint, scale: Array) -> Array:
    x, cost = point.x, scale[..., None] * (point.cost - point.q) + point.q
    distance = np.where(cost > 0, x - point.lower, point.upper - x)
    radius = _RADIUS * np.abs(x).max(axis=-1, keepdims=True, initial=0.0)
    gains = np.abs(cost) * np.where(np.isinf(distance), np.where(radius > 0, radius, 1.0), distance)
    if point.diagonal.any():
        gains = np.fmin(gains, cost**2 / (2 * point.diagonal))
    return gains.sum(axis=-1) + (scale - 1) ** 2 / 2 * np.abs(np.vecdot(x, point.gradient - point.q))


def bound_relative_gap(point: BoxPoint, value: Array, tol: float) -> Array:
    """Return a bound on (F(x) − F*) / |`value`|, with the rounding of the kernel's values included."""
    x = point.x
    violation = compute_violations(point.cost, x < point.upper, x > point.lower).max(axis=-1, initial=0.0)
    max_cost = np.abs(point.q).max(axis=-1, initial=0.0)
    stretch = np.where(violation < max_cost / 2, violation / (max_cost - violation + _TINY), 0.0)
    gap = np.fmin(_bound_gap_at(point, np.ones_like(stretch)), _bound_gap_at(point, 1 + 1.01 * stretch))
    linear_terms = np.vecdot(np.abs(x), np.abs(point.q))
    noise = DATA_EPSILON * (np.vecdot(np.abs(x), np.sqrt(np.abs(point.kernel_diagonal))) ** 2 + linear_terms)
    floor = noise / tol * is_noise_negligible(noise, linear_terms, tol)
    rounding = estimate_kernel_rounding(x, point.kernel_diagonal)
    return (gap + rounding) / np.maximum(np.abs(value), floor + _TINY)


def estimate_kernel_rounding(c: Array, kernel_diagonal: Array) -> Array:
    """Return the typical change in cᵀKc from a change in the last digits of the kernel's values."""
    return DATA_EPSILON * np.vecdot(c * c, np.abs(kernel_diagonal))


def is_noise_negligible(noise: Array | float, linear_terms: Array, tol: float) -> Array:
    """Return whether a value near 0 may have the error `noise`: the dual's `linear_terms` are its scale."""
    return (linear_terms == 0) | (noise <= tol * linear_terms)


def tighten_tolerance(violation: Any, error: Any, tol: float) -> Any:
    """Return the violation at which an `error` that is proportional to it would be well within `tol`."""
    return violation * np.clip(tol / error, 1e-3, 1) / 3
