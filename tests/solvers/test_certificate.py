"""The floating-point proofs by themselves, without rational arithmetic behind them."""

from dataclasses import astuple

import numpy as np
import pytest
from random_qps import INF, make_qp

from dualbench.solvers.infeasibility import prove_infeasible, prove_ray
from dualbench.solvers.operators import build_operators
from dualbench.solvers.refinement import Refiner
from dualbench.solvers.residuals import measure_point
from dualbench.solvers.scaling import equilibrate_norms

# Minimize ½x² − 2x subject to x ≤ 1: x = 1 and y = 1.
BOUNDED_QP = make_qp([1], [-2], [1], [-INF], [1])


def measure_residuals(qp, x, y):
    with np.errstate(all="ignore"):
        return measure_point(build_operators(qp), np.array(x, float), np.array(y, float)).residuals


def prove_near(qp, x, y):
    with np.errstate(all="ignore"):
        ops = build_operators(qp)
        refiner = Refiner(ops, equilibrate_norms(ops), 1e-8, INF)
        return refiner.refine_point(np.array(x, float), np.array(y, float), 0, None)


def test_an_optimum_has_no_residual_and_one_value():
    result = prove_near(BOUNDED_QP, [1.01], [0.9])
    assert (result.status, result.proof, result.residuals.maximum) == ("optimal", "regular", 0)
    assert result.objective == result.dual_objective == -1.5


@pytest.mark.parametrize(
    ("qp", "x", "y", "condition", "value"),
    [
        (BOUNDED_QP, 2, 0, "primal", 1 / 3),
        (BOUNDED_QP, 1, 0.5, "stationarity", 0.5 / 3.5),
        (BOUNDED_QP, 0.5, 1.5, "complementarity", 1 / 3),
        (BOUNDED_QP, 1, 0.5, "gap", 0.5 / 4.5),
        (make_qp([1], [-2], [1], [-INF], [1]), 3, -1, "dual", 1 / 6),
    ],
)
def test_each_residual_follows_its_formula(qp, x, y, condition, value):
    assert getattr(measure_residuals(qp, [x], [y]), condition) == pytest.approx(value)


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_residuals_do_not_depend_on_scaling(factor):
    rng = np.random.default_rng(0)
    root, q, A, l, x, y = (rng.normal(size=shape) for shape in [(3, 3), 3, (4, 3), 4, 3, 4])
    P, rows, columns = root.T @ root, np.array([factor, 1, 1, 1]), np.array([1, 1 / factor, 1])
    matrices = factor * P * np.outer(columns, columns), factor * q * columns, A * np.outer(rows, columns)
    scaled = measure_residuals(make_qp(*matrices, rows * l, rows * (l + 1)), x / columns, factor * y / rows)
    expected = measure_residuals(make_qp(P, q, A, l, l + 1), x, y)
    assert astuple(scaled) == pytest.approx(astuple(expected), rel=1e-9)


def test_a_vanishing_entry_is_rounded_to_zero():
    result = prove_near(make_qp([1, 0, 0, 0], [-1, 1], [0, 1], [0], [INF]), [1, -4e-25], [-1])
    assert result.x.tolist() == [1, 0]


@pytest.mark.parametrize("offset", [1e8, 1e12, 1e15])
def test_a_huge_point_hides_no_violation(offset):
    qp = make_qp(np.zeros(4), [0, 0], [1, -1, 1, -1], [1, -INF], [INF, 0])
    assert not any(prove_near(qp, [offset + difference, offset], [0, 0]) for difference in (0, 0.5, 1))


def test_a_small_conflict_beside_a_large_problem_is_no_optimum():
    qp = make_qp([1, 0, 0, 0], [-1, 0], [0, 1, 0, 1], [1e-12, -INF], [INF, 0])
    assert not any(prove_near(qp, [1, small], [0, 0]) for small in (0, 5e-13, 1e-12))


def test_dependent_rows_are_proved_exactly_or_within_rounding():
    for total, proof in (3, "extended"), (np.nextafter(3, 4), "rounded"):
        qp = make_qp(np.eye(2), [0, 0], [1, 0, 0, 1, 1, 1], [1, 2, total], [1, 2, total])
        result = prove_near(qp, [1, 2], [0, 0, 0])
        assert (result.proof, result.objective) == (proof, pytest.approx(2.5, rel=1e-15))


@pytest.mark.parametrize("value", [np.nan, INF])
def test_a_point_that_is_not_finite_is_not_proved(value):
    assert prove_near(BOUNDED_QP, [value], [1]) is None


def test_a_farkas_vector_is_refined_or_rejected():
    infeasible = build_operators(make_qp([0], [0], [1, 1], [1, -INF], [INF, 0]))
    assert prove_infeasible(infeasible, np.array([-1.0, 1 + 1e-8])).y.tolist() == [-1, 1]
    assert not any(prove_infeasible(infeasible, np.array(y)) for y in ([1.0, -1], [0.0, 0]))
    nearly_parallel = build_operators(make_qp([0] * 4, [0, 0], [1, 1, 1e12, 1e12 + 1], [1, -INF], [INF, 0]))
    assert prove_infeasible(nearly_parallel, np.array([-1.0, 1e-12])) is None


def test_a_ray_is_refined_or_rejected():
    singular = build_operators(make_qp([1, -1, -1, 1], [-1, 0], [1, 0], [0], [INF]))
    assert prove_ray(singular, np.array([1.0, 1 + 1e-8])).ray.tolist() == [1, 1]
    assert not any(prove_ray(singular, np.array(direction)) for direction in ([-1.0, -1], [0.0, 0]))
    nearly_singular = build_operators(make_qp([1e12, -1e12, -1e12, 1e12 + 1], [-1, 0]))
    assert prove_ray(nearly_singular, np.ones(2)) is None
