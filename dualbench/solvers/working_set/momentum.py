"""Decreases a subproblem's objective with matrix-vector products only: accelerated proximal gradient steps.

A kernel block has a few huge eigenvalues, which would make gradient steps tiny. So Q is split as UUᵀ + R,
with a thin U from Nyström's formula. Each step treats U exactly, and only R by a diagonal bound.
"""

import time

import numpy as np
from scipy.linalg import lapack

from dualbench.solvers.records import Array
from dualbench.solvers.working_set.hessians import DenseHessian, factorize_cholesky
from dualbench.solvers.working_set.newton import Step, Subproblem

_RANK_PER_ROOT = 2.5
_MAX_NEWTON_STEPS = 30
# The cost of an outer iteration, in steps. Steps continue while they gain faster than iterations do.
_OVERHEAD = 40
# The error allowed in a proximal step, relative to its length squared; and in the last one.
_LOOSE, _TIGHT = 0.1, 1e-4
# The fraction of the free variables that may change before their factorisation is renewed.
_STALE_FRACTION = 0.15


def _compute_nystrom_factor(hessian: DenseHessian, scale: Array) -> Array:
    landmarks = np.random.default_rng(0).permutation(len(scale))[: int(_RANK_PER_ROOT * len(scale) ** 0.5)]
    rows = hessian.get_rows(landmarks)
    root = np.linalg.cholesky(rows[:, landmarks] + np.diag(1e-4 * scale[landmarks]))
    return rows.T @ lapack.dtrtri(root, lower=True)[0].T.astype(rows.dtype)


class _Proximal:
    """Minimises ½‖Uᵀd‖² + ½Σ stiffness·(d − centre)² over the feasible d, by Newton's method on the dual.

    The dual variables w are Uᵀd and then the multipliers of the equalities. They carry over between calls.
    """

    def __init__(self, qp: Subproblem, U: Array) -> None:
        self._qp, self._rank = qp, U.shape[1]
        self._G = np.hstack([U, qp.E.T.astype(U.dtype)])
        self._dual_diagonal = np.repeat([1.0, 0.0], [self._rank, len(qp.E)])
        self._target = np.concatenate([np.zeros(self._rank), qp.residual])
        self._w, self._dual_gradient = np.zeros(len(self._dual_diagonal)), np.zeros(len(U))
        self._free, self._stiffness = np.zeros(len(U), dtype=bool), 0.0

    @property
    def multipliers(self) -> Array:
        return self._w[self._rank :]

    def compute_step(
        self, start: Array, gradient: Array, stiffness: Array, accuracy: float
    ) -> tuple[Array, Array]:
        """Return d and Uᵀd, for the centre `start` − `gradient` / `stiffness`."""
        G, low, high = self._G, self._qp.low, self._qp.high
        unclipped = start - (gradient + self._dual_gradient) / stiffness
        d = np.minimum(np.maximum(unclipped, low), high)
        for count in range(_MAX_NEWTON_STEPS):
            image = d.astype(G.dtype) @ G
            error = image - self._dual_diagonal * self._w - self._target
            self._update_factorization(d == unclipped, stiffness, force=count > 3)
            dw = self._inverse(error[:, None])[:, 0]
            decrease, move = error @ dw, d - start
            if count and decrease <= accuracy * ((stiffness * move) @ move):
                return d, image[: self._rank]
            gradient_change = (G @ dw.astype(G.dtype)).astype(float)
            curvature, length = self._dual_diagonal @ (dw * dw), 1.0
            for _ in range(_MAX_NEWTON_STEPS):
                new_unclipped = unclipped - length * gradient_change / stiffness
                new = np.minimum(np.maximum(new_unclipped, low), high)
                derivative = decrease + gradient_change @ (new - d) - length * curvature
                if derivative >= -0.4 * decrease:
                    break
                length *= max(decrease / (decrease - derivative), 0.2)
            unclipped, d = new_unclipped, new
            self._w += length * dw
            self._dual_gradient += length * gradient_change
        raise np.linalg.LinAlgError("no proximal step")

    def _update_factorization(self, free: Array, stiffness: Array, force: bool) -> None:
        changed = np.count_nonzero(free != self._free) > _STALE_FRACTION * np.count_nonzero(free)
        if force or changed or not 0.6 < self._stiffness / stiffness[0] < 1.6:
            part = self._G.compress(free, 0)
            part *= (stiffness[free, None] ** -0.5).astype(part.dtype)
            ridge = np.where(self._dual_diagonal, 1.0, 1e-3 / stiffness.max())
            self._inverse = factorize_cholesky((part.T @ part).astype(float), ridge)
            self._free, self._stiffness = free, stiffness[0]


def compute_momentum_step(
    qp: Subproblem, damping: Array, tol: float, budget: int, deadline: float
) -> Step | None:
    """Take up to `budget` products, stopping once progress is slow or no violation exceeds `tol`/2."""
    assert isinstance(qp.hessian, DenseHessian)
    U = _compute_nystrom_factor(qp.hessian, qp.scale)
    proximal = _Proximal(qp, U)
    rest = np.maximum((qp.hessian.matrix.diagonal() - np.einsum("ij,ij->i", U, U)) / qp.scale, 1e-5)
    shape = (rest + rest.mean()) * qp.scale
    # `ahead` is the extrapolation of d. Each is stored with its product with R.
    d = Rd = ahead = R_ahead = np.zeros(len(shape))
    bound, streak, objectives = 4.0, 0, [0.0]
    for count in range(1, budget + 1):
        model = ahead, qp.cost + R_ahead, bound * shape + 0.1 * damping
        new, image = proximal.compute_step(*model, _LOOSE)
        product = qp.hessian.matvec(new)
        R_new, move = product - U @ image, new - ahead
        weighted = model[2] * move
        if not move.any():
            break
        curvature = move @ (R_new - R_ahead) / (weighted @ move)
        bound *= min(curvature, 2.0) if curvature > 1.2 else 0.9
        if curvature > 2:
            continue
        # Momentum is restarted when the step opposes it.
        streak = 0 if weighted @ (new - d) < 0 else streak + 1
        momentum = streak / (streak + 3)
        ahead, R_ahead = new + momentum * (new - d), R_new + momentum * (R_new - Rd)
        d, Rd = new, R_new
        objectives.append(float(d @ (qp.cost + product / 2)))
        if len(objectives) % 4 == 1:
            violation = qp.compute_max_violation(Step(d, product, proximal.multipliers))
            rate = (objectives[-5] - objectives[-1]) / 4
            is_slow = len(objectives) > 5 and rate < -objectives[-1] / (count + _OVERHEAD)
            if is_slow or 2 * violation <= tol or time.monotonic() > deadline:
                break
    return _correct_step(qp, proximal.compute_step(*model, _TIGHT)[0], proximal.multipliers)


def _correct_step(qp: Subproblem, d: Array, y: Array) -> Step | None:
    """Return `d` as a step, with the equalities' residual distributed over its free variables."""
    for _ in range(5):
        free = (qp.low < d) & (d < qp.high)
        d[free] += np.linalg.lstsq(qp.E[:, free], qp.residual - qp.E @ d)[0]
        inside = np.clip(d, qp.low, qp.high)
        if (inside == d).all():
            return qp.build_step(d, y)
        d = inside
    return None
