"""Sequential minimal optimization of many small quadratics at once: each step moves two variables.

The two are chosen by second-order gain (Fan, Chen and Lin, JMLR 6, 2005), and their sum stays the same.
"""

import numpy as np

from dualbench.solvers.records import Array

# A step's fixed cost, in units of what each problem adds to it.
_STEP_COST = 50
_MIN_CURVATURE = 1e-7
# Steps per variable; steps between convergence tests; the fraction of unsolved problems at which to stop.
_STEPS_PER_VARIABLE, _STRIDE, _MIN_ACTIVE_FRACTION = 3, 8, 0.1
_BOTH, _SIGNS = np.array([[0], [1]]), np.array([[1.0], [-1.0]])


def run_smo(
    blocks: Array, cost: Array, start: Array, lower: Array, upper: Array, tolerances: Array
) -> tuple[Array, Array]:
    """Step until each violation is within `tolerances`. Return the points and each problem's work."""
    (count, width), dtype = cost.shape, blocks.dtype
    hessian_rows, work = blocks.reshape(-1, width), np.zeros(count)
    c, bounds = start.flatten(), np.stack([upper.ravel(), lower.ravel()])
    cost, halves = cost.astype(dtype), blocks.diagonal(0, 1, 2) / 2
    min_curvature = _MIN_CURVATURE * np.abs(halves).max() + np.finfo(dtype).tiny
    # Added to the costs, these mask the variables that cannot rise, and those that cannot fall.
    no_rise = np.where(start < upper, 0, np.inf).astype(dtype)
    no_fall = np.where(start > lower, 0, -np.inf).astype(dtype)
    active, masks = np.arange(count), np.array([np.inf, 0], dtype)
    for _ in range(_STEPS_PER_VARIABLE * width // _STRIDE):
        continues = (cost + no_fall).max(axis=1) - (cost + no_rise).min(axis=1) > tolerances[active]
        if continues.sum() <= _MIN_ACTIVE_FRACTION * count:
            break
        active, cost, halves = active[continues], cost[continues], halves[continues]
        no_rise, no_fall = no_rise[continues], no_fall[continues]
        work[active] += _STRIDE * (1 + _STEP_COST / len(active))
        row_starts, bases = np.arange(len(active)) * width, active * width
        pair = np.empty((2, len(active)), int)
        for _ in range(_STRIDE):
            rising = cost + no_rise
            local = row_starts + rising.argmin(axis=1, out=pair[0])
            row = hessian_rows.take(bases + pair[0], axis=0)
            gains = cost + no_fall
            gains -= rising.take(local)[:, None]
            np.maximum(gains, 0, out=gains)
            lengths = halves - row
            lengths += halves.take(local)[:, None]
            np.divide(gains, np.maximum(lengths, min_curvature, out=lengths), out=lengths)
            np.multiply(gains, lengths, out=gains).argmax(axis=1, out=pair[1])
            local, index = row_starts + pair, bases + pair
            old, limits = c[index], bounds[_BOTH, index]
            slack = _SIGNS * (limits - old)
            step = np.minimum(lengths.take(local[1]) / 2, np.minimum(slack[0], slack[1]))
            c[index] = new = np.where(step >= slack, limits, old + _SIGNS * step)
            no_rise.put(local, masks.take(new < bounds[0].take(index)))
            no_fall.put(local, -masks.take(new > bounds[1].take(index)))
            row -= hessian_rows.take(index[1], axis=0)
            row *= step.astype(dtype)[:, None]
            cost += row
    return c.reshape(start.shape), work
