"""Detects a direction along which the objective is unbounded below."""

import numpy as np

from dualbench.solvers.records import Array
from dualbench.solvers.working_set.records import BoxQP

# Relative to the terms of Qd. Less curvature than this is indistinguishable from 0.
_CURVATURE_TOLERANCE = 1e-12
_RAY_TOLERANCE = 1e-9


def find_ray(problem: BoxQP, x: Array, gradient: Array, scale: Array) -> Array | None:
    """Return the unbounded part of `x` if it is such a direction. `scale` is the magnitude of Q's diagonal.

    The iterates of an unbounded problem grow along a ray until their other components are negligible.
    """
    if not _is_unbounded_along(problem, x, gradient - problem.q, scale):
        return None
    ray = np.where(np.isinf(np.where(x > 0, problem.upper, problem.lower)), x, 0.0)
    max_residuals = _RAY_TOLERANCE * np.abs(problem.E).max(axis=1) * np.abs(ray).sum()
    if not ray.any() or (np.abs(problem.E @ ray) > max_residuals).any():
        return None
    ray /= np.abs(ray).max()
    kernel_values = problem.gram.matvec(problem.compute_coefficients(ray))
    product = problem.compute_gradient(ray, kernel_values) - problem.q
    return ray if _is_unbounded_along(problem, ray, product, scale) else None


def _is_unbounded_along(problem: BoxQP, d: Array, product: Array, scale: Array) -> bool:
    """Return whether the objective is concave along `d`, or linear and decreasing. `product` is Qd."""
    root = np.sqrt(scale)
    size = root @ np.abs(d)
    if not problem.gram.semidefinite and d @ product < -_RAY_TOLERANCE * size**2:
        return True
    is_descent = problem.q @ d < -_RAY_TOLERANCE * (np.abs(problem.q) @ np.abs(d))
    return bool(is_descent and (np.abs(product) <= _CURVATURE_TOLERANCE * size * root).all())
