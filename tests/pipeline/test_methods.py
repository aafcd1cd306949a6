"""The ordered solve methods, and the compiled problem that they share."""

from dataclasses import replace

import numpy as np
import pytest

import dualbench as db
from dualbench.pipeline import solve as pipeline
from dualbench.pipeline.compiled import compile_problem
from dualbench.pipeline.general import solve_with_qp_solvers
from dualbench.svm.task import load_task

X = np.random.default_rng(0).normal(size=(60, 2))
Y = np.where(X[:, 0] > 0, 1, -1)


def test_solve_and_estimators_run_the_same_methods(monkeypatch):
    requests = []
    monkeypatch.setattr(pipeline, "METHODS", (requests.append, *pipeline.METHODS))
    assert db.solve(db.load("svc")).status == "optimal"
    assert db.SVC().fit(X, Y).certificate_.status == "optimal"
    assert [request.training_kernel is not None for request in requests] == [False, True]


def test_a_failed_method_passes_its_sentence_and_its_answer_on(monkeypatch):
    def fail_to_certify(request):
        answer = solve_with_qp_solvers(request)
        answer = replace(answer, result=replace(answer.result, status=db.Status.INACCURATE))
        return request.record_failure(answer, "The first method failed.")

    monkeypatch.setattr(pipeline, "METHODS", (fail_to_certify, *pipeline.METHODS))
    result = db.solve(db.load("svc"))
    assert (result.status, result.fallbacks) == ("optimal", ("The first method failed.",))
    monkeypatch.setattr(pipeline, "METHODS", (fail_to_certify,))
    assert db.solve(db.load("svc")).status == "inaccurate"


def test_all_kernels_share_one_compiled_problem():
    results = [db.solve(db.load("svc"), kernel=kernel) for kernel in ("rbf", "poly")]
    first, second = (compile_problem(db.load("svc"), result.problem.kernel) for result in results)
    assert first is second


def test_a_file_that_is_read_again_shares_its_compiled_problem(tmp_path):
    (path := tmp_path / "svc.qp").write_text(db.write(db.load("svc")))
    assert load_task(path).compiled is load_task(path).compiled


@pytest.mark.parametrize(("declaration", "entry"), [("W[d, k]", "W[j, c]"), ("W[k, d]", "W[c, j]")])
def test_the_feature_axis_of_a_matrix_variable_may_be_either_one(declaration, entry):
    problem = db.parse(
        f"given X[n, d], T[n, k]\nvariables {declaration}\n"
        f"minimize sum({entry}^2 for j in 1..d for c in 1..k)"
        f" + sum((sum({entry} * X[i, j] for j in 1..d) - T[i, c])^2 for i in 1..n for c in 1..k)"
    )
    points, targets = X[:7], np.random.default_rng(1).normal(size=(7, 3))
    gram = np.exp(-((points[:, None] - points) ** 2).sum(axis=2))
    expected = np.trace(targets.T @ np.linalg.solve(gram + np.eye(7), targets))
    assert db.solve(problem, {"X": points, "T": targets}, kernel="rbf").objective == pytest.approx(expected)


@pytest.mark.parametrize("name", ["svc", "svc_l2"])
def test_pairs_of_unequal_size_share_one_dual_with_infinite_bounds(name):
    labels = np.repeat(np.arange(5), [8, 10, 12, 14, 16])
    assert {certificate.side for certificate in db.SVM(name).fit(X, labels).certificates_} == {"dual"}
