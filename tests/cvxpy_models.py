"""CVXPY models in many styles. Each has a unique solution and multipliers, unless it is in DEGENERATE."""

import cvxpy as cp
import numpy as np
from scipy import sparse

rng = np.random.default_rng(7)
A, b, c = rng.normal(size=(5, 4)), rng.normal(size=5), rng.normal(size=4)
M, N = rng.normal(size=(3, 4)), rng.normal(size=(4, 4))
Q = N @ N.T + np.eye(4)
MODELS = {}
DEGENERATE = {"transport", "symmetric"}


def register_model(build):
    def build_problem():
        return cp.Problem(*build(cp.Variable(4, name="x"), cp.Variable((3, 4), name="X")))

    MODELS[build.__name__.removeprefix("build_")] = build_problem
    return build


def build_distance(x, target=None):
    return cp.sum_squares(x - (np.cos(np.arange(x.size)).reshape(x.shape) * 2 if target is None else target))


@register_model
def build_textbook(x, X):
    return cp.Minimize(0.5 * cp.quad_form(x, Q) + c @ x), [A @ x >= b - 1, cp.sum(x) == 1]


@register_model
def build_lasso(x, X):
    weight = cp.Parameter(nonneg=True, name="lambda", value=0.4)
    return cp.Minimize(0.5 * cp.sum_squares(A @ x - b) + weight * cp.norm1(x)), []


@register_model
def build_markowitz(x, X):
    gamma, mu = cp.Parameter(pos=True, name="gamma", value=2.0), cp.Parameter(4, name="mu", value=c)
    return cp.Maximize(mu @ x - gamma * (x @ Q @ x)), [cp.sum(x) == 1, x >= 0]


@register_model
def build_concave_form(x, X):
    return cp.Maximize(cp.quad_form(x - c, -Q) + 3), [x <= 0.1, cp.Constant(1) == x[0] - x[1]]


@register_model
def build_hinge_loss(x, X):
    bias, y = cp.Variable(name="b"), np.array([1, -1, 1, 1, -1])
    loss = cp.sum(cp.pos(1 - cp.multiply(y, A @ x + bias)))
    return cp.Minimize(cp.norm(x) ** 2 / 2 + loss / 3 + bias**2), []


@register_model
def build_squared_hinges(x, X):
    squares = cp.sum_squares(cp.neg(A @ x - b)) + cp.sum(cp.pos(x - c) ** 2) + cp.square(cp.norm1(x) + 1)
    return cp.Minimize(build_distance(x) + squares + cp.square(cp.minimum(x[0] - 1, 0))), [x[1] >= 0.3]


@register_model
def build_transport(x, X):
    plan = cp.Variable((3, 4), nonneg=True)
    constraints = [cp.sum(plan, axis=1) <= [3, 4, 5], cp.sum(plan, axis=0) == [1, 2, 3, 4]]
    return cp.Minimize(cp.sum(cp.multiply(abs(M), plan))), constraints


@register_model
def build_control_by_loop(x, X):
    u, cost, constraints = cp.Variable((1, 3), name="u"), 0, [X[:, 0] == [1, 2, 3]]
    for t in range(3):
        cost += cp.quad_form(X[:, t + 1], Q[:3, :3]) + cp.sum_squares(u[:, t])
        constraints += [X[:, t + 1] == N[:3, :3] @ X[:, t] + M[:, :1] @ u[:, t], cp.norm(u[:, t], "inf") <= 1]
    return cp.Minimize(cost), constraints


@register_model
def build_control_by_slices(x, X):
    u = cp.Variable((2, 3), name="u")
    constraints = [X[:, 1:] == N[:3, :3] @ X[:, :-1] + M[:, :2] @ u, X[:, 0] == 1, cp.abs(u) <= 0.5]
    return cp.Minimize(cp.sum_squares(X) + cp.sum_squares(u)), constraints


@register_model
def build_rollout(x, X):
    u, state, cost = cp.Variable((12, 2), name="u"), c, 0
    for t in range(12):
        state = N / 2 @ state + A.T[:, :2] @ u[t]
        cost += cp.sum_squares(state)
    return cp.Minimize(cost + cp.sum_squares(u)), [state[0] == 1]


@register_model
def build_rollout_with_parameters(x, X):
    step, state, cost = cp.Parameter((3, 3), value=N[:3, :3] / 2), np.ones(3), 0
    for t in range(6):
        state = step @ state + X[:, t % 4]
        cost += cp.sum_squares(state - 1)
    return cp.Minimize(cost + cp.sum_squares(X)), [state[0] <= 0]


@register_model
def build_many_constraints(x, X):
    z = cp.Variable(110)
    return cp.Minimize(build_distance(z)), [z[k] <= z[k + 1] + 1 for k in range(109)]


@register_model
def build_smoothing(x, X):
    variation = cp.tv(x) + cp.sum_squares(cp.diff(x, 2)) + cp.sum(cp.abs(cp.diff(X, axis=1)))
    return cp.Minimize(build_distance(x) + build_distance(X) + 0.2 * variation), [
        cp.cumsum(x) <= 0.5,
        cp.cumsum(X, axis=1) >= -1,
    ]


@register_model
def build_robust_fit(x, X):
    return cp.Minimize(cp.sum(cp.huber(A @ x - 4 * b, 0.5)) + cp.sum_squares(x)), [x[::-1] >= c]


@register_model
def build_huber_of_hinge(x, X):
    return cp.Minimize(cp.sum(cp.huber(cp.pos(3 - x), 1.5)) + build_distance(x)), []


@register_model
def build_largest_entries(x, X):
    risk = cp.sum_largest(A @ x, 2) + cp.cvar(x, 0.4) + cp.dotsort(x, [0.2, -0.1, 0.5])
    return cp.Minimize(build_distance(x) + build_distance(X) + risk), [cp.sum_smallest(X, 3) >= -1]


@register_model
def build_extremes(x, X):
    constraints = [
        cp.max(X, axis=0) <= x,
        cp.min(X, axis=1, keepdims=True) >= -1.5,
        cp.minimum(x, X[0], 2) >= -1,
    ]
    return cp.Minimize(
        build_distance(x) + build_distance(X) + cp.max(A @ x) + cp.sum(cp.maximum(x, c))
    ), constraints


@register_model
def build_matrix_norms(x, X):
    norms = cp.norm(X, 1) + cp.norm(X - M, "fro") ** 2 + cp.sum(cp.norm(X, 2, axis=0) ** 2)
    return cp.Minimize(build_distance(X) + norms / 4), [cp.norm(X, 1, axis=1) <= [1, 2, 9]]


@register_model
def build_orientation(x, X):
    constraints = [X.T <= M.T + 1.5, x - 1 <= X, X + M[:, :1] >= -2, X @ c == M @ c]
    return cp.Minimize(build_distance(X) + build_distance(x)), constraints


@register_model
def build_diagonals(x, X):
    constraints = [cp.diag(X[:, :3]) == [1, 2, 3], cp.diag(x) + N <= 2.5, cp.diag(X.T @ M, 1) <= 0.2]
    return cp.Minimize(
        build_distance(X) + build_distance(x) + cp.trace(N @ cp.diag(x)) + cp.trace(M.T @ X)
    ), constraints


@register_model
def build_stacks(x, X):
    constraints = [cp.vstack([x, X]) >= N - 1, cp.hstack([x, cp.sum(X), X[0, :2]]) <= 1.2]
    blocks = cp.bmat([[X, np.ones((3, 1))], [x[None, :], x[:1, None]]])
    return cp.Minimize(build_distance(blocks) + cp.max(cp.hstack([x, cp.abs(X[1])]))), constraints


@register_model
def build_reshapes(x, X):
    constraints = [
        cp.reshape(X, (4, 3), order="C") >= M.T - 1,
        cp.vec(X, order="F")[::5] <= -0.1,
        x[[3, 0]] == [1, 2],
    ]
    return cp.Minimize(
        build_distance(X) + build_distance(cp.reshape(x, (2, 2), order="F")) + cp.vdot(M, X)
    ), constraints


@register_model
def build_other_linear_maps(x, X):
    maps = cp.sum_squares(cp.convolve([1, -2], x) - b) + cp.norm1(cp.kron(N[:2, :2], X[:2]))
    return cp.Minimize(build_distance(X) + build_distance(x) + maps + cp.var(x)), [
        cp.upper_tri(X[:, 1:]) >= 0.2,
        X[M > 0] <= 1,
    ]


@register_model
def build_columns(x, X):
    column = cp.Variable((4, 1))
    constraints = [A @ column <= abs(b[:, None]) + 0.5, np.ones((1, 4)) @ column == 1]
    return cp.Minimize(cp.quad_form(column, Q) + c[None, :] @ column), constraints


@register_model
def build_attributes(x, X):
    bounded = cp.Variable(4, bounds=[np.array([1, -np.inf, 0, -np.inf]), 1.5])
    nonpositive, lower_bounded = (
        cp.Variable(2, nonpos=True),
        cp.Variable(3, bounds=[cp.Parameter(value=0.5), None]),
    )
    return cp.Minimize(
        build_distance(bounded) + build_distance(nonpositive) + build_distance(lower_bounded)
    ), [bounded <= [np.inf, 0.5, np.inf, -3]]


@register_model
def build_symmetric(x, X):
    S, D = cp.Variable((4, 4), symmetric=True), cp.Variable((3, 3), diag=True)
    return cp.Minimize(build_distance(S, N) + build_distance(D)), [cp.diag(S) == 1, S >= -0.5]


@register_model
def build_parameters_everywhere(x, X):
    P, G = cp.Parameter((4, 4), PSD=True, value=Q), cp.Parameter((5, 4), name="G", value=A)
    w, s = cp.Parameter(4, nonneg=True, value=abs(c)), cp.Parameter(pos=True, value=3.0)
    cost = cp.quad_form(x, P) + w @ cp.abs(x) + cp.quad_over_lin(x - 2 * w[::-1], s) + cp.norm(w) * x[0]
    return cp.Minimize(cost + cp.exp(-s)), [cp.sqrt(s) * (G @ x)[[0, 2]] >= 1 / s, cp.diag(w) @ x <= s**3]


@register_model
def build_sparse_data(x, X):
    z, D = cp.Variable(80), sparse.diags([1.0, -1.0], [0, 1], shape=(79, 80))
    return cp.Minimize(build_distance(z) + cp.quad_form(z, cp.psd_wrap(D.T @ D))), [
        D @ z <= 0.3,
        z[::7] >= -0.5,
    ]


@register_model
def build_scalars(x, X):
    u, v = cp.Variable(), cp.Variable()
    constraints = [u + 2 * v <= np.pi, cp.NonNeg(u - 2.5), cp.Zero(x[0] - v / 3)]
    return cp.Minimize((u - 3) ** 2 + cp.square(v - u) + build_distance(x)), constraints


@register_model
def build_empty_selections(x, X):
    empty = x[np.flatnonzero(c > 99)]
    return cp.Minimize(build_distance(x) + cp.sum(empty) + cp.sum_squares(x[4:])), [
        cp.hstack([x[4:], x]) <= 1
    ]


@register_model
def build_long_sum(x, X):
    z = cp.Variable(40)
    return cp.Minimize(build_distance(z) + sum(np.sin(k) * z[k] for k in range(40))), [sum(z) == 1]


@register_model
def build_three_axes(x, X):
    T = cp.Variable((2, 3, 4), name="T")
    constraints = [
        cp.sum(T, axis=0) == M,
        cp.transpose(T, (2, 0, 1)) <= 1.4,
        cp.sum(T, axis=(1, 2)) >= [1, -9],
    ]
    return cp.Minimize(build_distance(T)), constraints
