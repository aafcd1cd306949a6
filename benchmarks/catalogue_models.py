"""For each built-in problem: random data of any size, and the same problem as a vectorised CVXPY model.

A model returns its objective, its variables by name and its constraints by name.
"""

from collections.abc import Callable
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse


class Case(NamedTuple):
    """`generate_data(rng, *size)` returns random data. The large size has 10⁴ to 10⁶ nonzeros."""

    build_model: Callable
    generate_data: Callable
    small: tuple
    large: tuple | None


def generate_points(rng, n, d, overlap=0.5):
    X = rng.normal(size=(n, d))
    score = X @ rng.normal(size=d) / np.sqrt(d) + overlap * rng.normal(size=n)
    return X, score


def make_classification_generator(**scalars):
    def generate_data(rng, n, d):
        X, score = generate_points(rng, n, d)
        return {"X": X, "y": np.where(score > np.median(score), 1.0, -1.0), **scalars}

    return generate_data


def generate_separable_data(rng, n, d):
    X, y = rng.normal(size=(n, d)), np.resize([1.0, -1.0], n)
    X[:, 0] = y * (np.abs(X[:, 0]) + 0.1)
    return {"X": X, "y": y}


def make_svr_generator(**scalars):
    return lambda rng, n, d: dict(zip("Xy", generate_points(rng, n, d), strict=True), **scalars)


def make_regression_generator(**scalars):
    return lambda rng, m, n: dict(zip("Ab", generate_points(rng, m, n), strict=True), **scalars)


def generate_covariance(rng, n):
    factors = rng.normal(size=(n, max(n // 10, 2)))
    return factors @ factors.T / factors.shape[1] + np.diag(rng.uniform(0.1, 1, n))


def generate_polyhedron(rng, m, n):
    """Return feasible constraints Ax ≥ b, and a cost c that is bounded below on them."""
    A = rng.normal(size=(m, n))
    return {"A": A, "b": A @ rng.uniform(0, 1, n) - rng.uniform(0, 1, m), "c": A.T @ rng.uniform(0, 1, m) / m}


def generate_definite_data(rng, m, n):
    return generate_polyhedron(rng, m, n) | {"Q": generate_covariance(rng, n)}


def generate_sparse_qp_data(rng, m, n):
    """Return banded matrices, so that factorizations stay sparse."""
    F = sparse.diags_array(rng.normal(size=(3, n - 10)), offsets=[0, 1, 2], shape=(n - 10, n)).tocsr()
    A = sparse.diags_array(rng.normal(size=(4, m)), offsets=[0, 1, 2, 3], shape=(m, n)).tocsr()
    b = A @ rng.uniform(0, 1, n) - rng.uniform(0, 1, m)
    return {"Q": F.T @ F, "A": A, "b": b, "c": A.T @ rng.uniform(0, 1, m) + F.T @ rng.normal(size=n - 10)}


def generate_lp_data(rng, m, n):
    data = generate_polyhedron(rng, m, n)
    return data | {"c": data["c"] + rng.uniform(0, 0.1, n)}


def generate_portfolio_data(rng, n):
    mu = rng.uniform(0, 0.1, n)
    return {"Sigma": generate_covariance(rng, n), "mu": mu, "r": np.quantile(mu, 0.7)}


def generate_control_data(rng, T, p, m):
    A = 0.98 * np.linalg.qr(rng.normal(size=(p, p)))[0]
    weights = {"Q": np.diag(rng.uniform(0.5, 2, p)), "R": 0.1 * np.eye(m)}
    return {
        "A": A,
        "B": rng.normal(size=(p, m)),
        "x_init": 5 * rng.normal(size=p),
        "u_max": 0.5,
        "T": T,
    } | weights


def generate_step_signal(rng, n):
    return {"y": rng.normal(size=n // 10).repeat(10) + 0.3 * rng.normal(size=n), "lambda": 0.5}


def generate_transport_data(rng, m, n):
    demand = rng.uniform(1, 2, n)
    supply = rng.uniform(1.1, 1.5, m) * demand.sum() / m
    return {"c": rng.uniform(1, 10, (m, n)), "supply": supply, "demand": demand}


def build_svc(X, y, C):
    w, b, xi = cp.Variable(X.shape[1]), cp.Variable(), cp.Variable(len(y))
    constraints = {"alpha": cp.multiply(y, X @ w + b) >= 1 - xi, "beta": xi >= 0}
    return cp.sum_squares(w) / 2 + C * cp.sum(xi), {"w": w}, constraints


def build_svc_hard(X, y):
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    return cp.sum_squares(w) / 2, {"w": w, "b": b}, {"alpha": cp.multiply(y, X @ w + b) >= 1}


def build_svc_no_bias(X, y, C):
    w, xi = cp.Variable(X.shape[1]), cp.Variable(len(y))
    constraints = {"alpha": cp.multiply(y, X @ w) >= 1 - xi, "beta": xi >= 0}
    return cp.sum_squares(w) / 2 + C * cp.sum(xi), {"w": w, "xi": xi}, constraints


def build_svc_l2(X, y, C):
    w, b, xi = cp.Variable(X.shape[1]), cp.Variable(), cp.Variable(len(y))
    constraints = {"alpha": cp.multiply(y, X @ w + b) >= 1 - xi}
    return cp.sum_squares(w) / 2 + C / 2 * cp.sum_squares(xi), {"w": w, "b": b, "xi": xi}, constraints


def build_ls_svm(X, y, C):
    w, b, e = cp.Variable(X.shape[1]), cp.Variable(), cp.Variable(len(y))
    constraints = {"alpha": 1 - e == cp.multiply(y, X @ w + b)}
    return cp.sum_squares(w) / 2 + C / 2 * cp.sum_squares(e), {"w": w, "b": b, "e": e}, constraints


def build_nu_svc(X, y, nu):
    w, b, xi, rho = cp.Variable(X.shape[1]), cp.Variable(), cp.Variable(len(y)), cp.Variable()
    constraints = {"alpha": cp.multiply(y, X @ w + b) >= rho - xi, "beta": xi >= 0, "delta": rho >= 0}
    return cp.sum_squares(w) / 2 - nu * rho + cp.sum(xi) / len(y), {"w": w}, constraints


def build_epsilon_tube(X, y, epsilon):
    w, b, over, under = cp.Variable(X.shape[1]), cp.Variable(), cp.Variable(len(y)), cp.Variable(len(y))
    error = X @ w + b - y
    constraints = {"alpha_plus": error <= epsilon + over, "alpha_minus": -error <= epsilon + under}
    return w, cp.sum(over + under), constraints | {"beta_plus": over >= 0, "beta_minus": under >= 0}


def build_svr(X, y, C, epsilon):
    w, loss, constraints = build_epsilon_tube(X, y, epsilon)
    return cp.sum_squares(w) / 2 + C * loss, {"w": w}, constraints


def build_nu_svr(X, y, C, nu):
    epsilon = cp.Variable()
    w, loss, constraints = build_epsilon_tube(X, y, epsilon)
    return (
        cp.sum_squares(w) / 2 + C * (nu * epsilon + loss / len(y)),
        {"w": w},
        constraints | {"delta": epsilon >= 0},
    )


def build_one_class(X, nu):
    w, xi, rho = cp.Variable(X.shape[1]), cp.Variable(len(X)), cp.Variable()
    constraints = {"alpha": X @ w >= rho - xi, "beta": xi >= 0}
    return cp.sum_squares(w) / 2 + cp.sum(xi) / (nu * len(X)) - rho, {"w": w}, constraints


def build_qp(Q, c, A, b):
    x = cp.Variable(len(c))
    return cp.quad_form(x, Q, assume_PSD=True) / 2 + c @ x, {}, {"lambda": A @ x >= b}


def build_lp(c, A, b):
    x = cp.Variable(len(c))
    return c @ x, {"x": x}, {"lambda": A @ x >= b, "mu": x >= 0}


def build_ridge(A, b, **given):
    x = cp.Variable(A.shape[1])
    return cp.sum_squares(A @ x - b) / 2 + given["lambda"] / 2 * cp.sum_squares(x), {"x": x}, {}


def build_lasso(A, b, **given):
    x = cp.Variable(A.shape[1])
    return cp.sum_squares(A @ x - b) / 2 + given["lambda"] * cp.norm1(x), {"x": x}, {}


def build_nnls(A, b):
    x = cp.Variable(A.shape[1])
    return cp.sum_squares(A @ x - b) / 2, {"x": x}, {"lambda": x >= 0}


def build_huber(A, b, delta):
    x, u, v = cp.Variable(A.shape[1]), cp.Variable(len(b)), cp.Variable(len(b))
    return cp.sum_squares(u) / 2 + delta * cp.norm1(v), {"x": x, "u": u, "v": v}, {"nu": A @ x - b == u + v}


def build_simplex_projection(a):
    x = cp.Variable(len(a))
    return cp.sum_squares(x - a) / 2, {"x": x}, {"nu": cp.sum(x) == 1, "lambda": x >= 0}


def build_markowitz(Sigma, mu, r):
    x = cp.Variable(len(mu))
    constraints = {"lambda": mu @ x >= r, "nu": cp.sum(x) == 1, "eta": x >= 0}
    return cp.quad_form(x, Sigma, assume_PSD=True) / 2, {"x": x}, constraints


def build_mpc(A, B, Q, R, x_init, u_max, T):
    x, u = cp.Variable((T + 1, len(A))), cp.Variable((T, len(R)))
    cost = sum(
        cp.quad_form(cp.vec(z, order="C"), sparse.kron(sparse.eye(z.shape[0]), M, "csc"), assume_PSD=True)
        for z, M in ((x, Q), (u, R))
    )
    constraints = {"eta": x[0] == x_init, "nu": x[1:] == x[:-1] @ A.T + u @ B.T}
    return cost / 2, {"x": x, "u": u}, constraints | {"lambda_lo": u >= -u_max, "lambda_hi": u <= u_max}


def build_total_variation(y, **given):
    x = cp.Variable(len(y))
    return cp.sum_squares(x - y) / 2 + given["lambda"] * cp.norm1(cp.diff(x)), {"x": x}, {}


def build_isotonic(y):
    x = cp.Variable(len(y))
    return cp.sum_squares(x - y) / 2, {"x": x}, {"lambda": x[:-1] <= x[1:]}


def build_transport(c, supply, demand):
    x = cp.Variable(c.shape)
    constraints = {"lambda": cp.sum(x, axis=1) <= supply, "mu": cp.sum(x, axis=0) >= demand, "eta": x >= 0}
    return cp.sum(cp.multiply(c, x)), {"x": x}, constraints


def build_homework():
    x1, x2 = cp.Variable(), cp.Variable()
    cost = cp.quad_form(cp.hstack([x1, x2]), np.array([[1, 0.5], [0.5, 1]])) - 6 * x1 - 6 * x2
    return cost, {"x1": x1, "x2": x2}, {"lambda1": x1 + 2 * x2 <= 4, "lambda2": x1 >= 0, "lambda3": x2 >= 0}


SVM_SIZES = (30, 3), (5000, 20)
REGRESSION_SIZES = (30, 8), (2000, 100)
CATALOGUE = {
    "homework": Case(build_homework, lambda rng: {}, (), None),
    "qp": Case(build_qp, generate_sparse_qp_data, (15, 20), (4990, 5000)),
    "qp_definite": Case(build_qp, generate_definite_data, (15, 10), (400, 200)),
    "lp": Case(build_lp, generate_lp_data, (15, 10), (400, 200)),
    "svc": Case(build_svc, make_classification_generator(C=1), *SVM_SIZES),
    "svc_hard": Case(build_svc_hard, generate_separable_data, *SVM_SIZES),
    "svc_no_bias": Case(build_svc_no_bias, make_classification_generator(C=1), *SVM_SIZES),
    "svc_l2": Case(build_svc_l2, make_classification_generator(C=1), *SVM_SIZES),
    "ls_svm": Case(build_ls_svm, make_classification_generator(C=1), *SVM_SIZES),
    "nu_svc": Case(build_nu_svc, make_classification_generator(nu=0.7), *SVM_SIZES),
    "svr": Case(build_svr, make_svr_generator(C=1, epsilon=0.1), *SVM_SIZES),
    "nu_svr": Case(build_nu_svr, make_svr_generator(C=10, nu=0.45), *SVM_SIZES),
    "one_class": Case(
        build_one_class, lambda rng, n, d: {"X": rng.normal(2, 1, (n, d)), "nu": 0.25}, *SVM_SIZES
    ),
    "ridge": Case(build_ridge, make_regression_generator(**{"lambda": 1}), *REGRESSION_SIZES),
    "lasso": Case(build_lasso, make_regression_generator(**{"lambda": 5}), *REGRESSION_SIZES),
    "nnls": Case(build_nnls, make_regression_generator(), *REGRESSION_SIZES),
    "huber": Case(build_huber, make_regression_generator(delta=0.5), *REGRESSION_SIZES),
    "simplex_projection": Case(
        build_simplex_projection, lambda rng, n: {"a": rng.normal(size=n)}, (20,), (20_000,)
    ),
    "markowitz": Case(build_markowitz, generate_portfolio_data, (10,), (500,)),
    "mpc": Case(build_mpc, generate_control_data, (10, 4, 2), (200, 12, 4)),
    "total_variation": Case(build_total_variation, generate_step_signal, (30,), (50_000,)),
    "isotonic": Case(
        build_isotonic, lambda rng, n: {"y": np.linspace(0, 5, n) + rng.normal(size=n)}, (30,), (10_000,)
    ),
    "transport": Case(build_transport, generate_transport_data, (4, 6), (100, 150)),
}


def build_cvxpy_problem(name, data):
    """Return the problem, its variables whose optimal values are unique, and its constraints."""
    objective, variables, constraints = CATALOGUE[name].build_model(**data)
    return cp.Problem(cp.Minimize(objective), list(constraints.values())), variables, constraints
