"""Infinite penalties, kernels on objects, precomputed layouts, and sparse beside dense input."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.model_selection import cross_val_score

import dualbench as db
from dualbench.cli.main import main

X = np.random.default_rng(3).normal(size=(40, 6))
LABELS = (X[:, 0] > 0).astype(int)
GRAM = X @ X.T
HINGE = db.parse(
    "given X[n, d], y[n] in {-1, 1}, C > 0\nvariables w[d], b\n"
    "minimize (norm(w)^2 + C * sum(max(0, 1 - y[i] * (dot(w, X[i]) + b)) for i in 1..n)) / 2"
)


def count_shared_items(left, right):
    return [
        [sum(first.count(item) * second.count(item) for item in set(first)) for second in right]
        for first in left
    ]


@pytest.mark.parametrize("problem", ["svc", "svc_l2", HINGE], ids=["svc", "svc_l2", "hinge"])
@pytest.mark.parametrize("labels", [LABELS, np.arange(40) % 5], ids=["two classes", "five classes"])
def test_infinite_penalty_is_the_hard_margin(problem, labels):
    model = db.SVM(problem, C=np.inf, tol=1e-8).fit(X, labels, np.linspace(1, 2, 40))
    expected = svm.SVC(C=np.inf, tol=1e-8).fit(X, labels)
    assert model.certificate_.status == "optimal"
    assert model.decision_function(X + 0.1) == pytest.approx(expected.decision_function(X + 0.1), abs=1e-4)


def test_infinite_penalty_is_the_hard_tube(tmp_path):
    db.save_model(
        db.SVR(C=np.inf, epsilon=0.5, kernel="linear").fit([[0], [1], [2]], [0, 2, 4]), tmp_path / "m"
    )
    assert db.load_model(tmp_path / "m").predict([[0], [10]]) == pytest.approx([0.5, 15.5])


@pytest.mark.parametrize(
    ("estimator", "message"),
    [(db.SVC(C=np.inf, kernel="linear"), "infeasible"), (db.NuSVR(C=np.inf), "Give C a finite value")],
)
def test_infinite_penalty_without_a_solution_is_rejected(estimator, message):
    with pytest.raises(db.DualbenchError, match=message):
        estimator.fit([[0], [1], [2]], [0, 1, 0])


@pytest.mark.parametrize(
    "convert",
    [
        list,
        np.array,
        pd.Series,
        lambda words: [list(word) for word in words],
        lambda words: [list(word.ljust(3, word[0]).encode()) for word in words],
    ],
    ids=["list", "array", "series", "ragged lists", "lists of one length"],
)
def test_kernel_function_gets_samples_unconverted(convert, tmp_path):
    samples, labels = convert(["pqr", "pq", "qrr", "xyz", "yz", "xxz"]), [0, 0, 0, 1, 1, 1]
    model = db.SVC(kernel=count_shared_items, C=10).fit(samples, labels)
    assert model.predict(convert(["rqpp", "zyx"])).tolist() == [0, 1]
    assert cross_val_score(model, samples, labels, cv=3).tolist() == [1, 1, 1]
    with pytest.raises(db.DualbenchError, match="cannot be saved"):
        db.save_model(model, tmp_path / "m")


def test_kernel_function_on_arrays_also_takes_lists():
    model = db.SVC(kernel=lambda left, right: left @ right.T, C=100).fit(X.tolist(), LABELS)
    assert model.predict(X.tolist()).tolist() == LABELS.tolist()


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("labels", [LABELS, np.arange(40) % 3], ids=["two classes", "three classes"])
def test_float32_gram_matrix(convert, labels):
    gram = GRAM.astype(np.float32)
    lengths = np.sqrt(gram.diagonal())
    gram = gram / lengths[:, None] / lengths
    model = db.SVC(kernel="precomputed").fit(convert(gram), labels)
    expected = svm.SVC(kernel="precomputed", tol=1e-6).fit(gram, labels).decision_function(gram)
    assert (gram != gram.T).any() and model.certificate_.status == "optimal"
    assert model.decision_function(gram) == pytest.approx(expected, abs=1e-3)
    gram[0, 1] += 1e-3
    with pytest.raises(db.DualbenchError, match="not symmetric"):
        model.fit(gram, labels)


def test_libsvm_layout_selects_columns_by_serial_number():
    rows = np.random.default_rng(0).permutation(40)[:30]
    numbered = np.column_stack([np.arange(1, 41), GRAM])
    model = db.SVC(kernel="precomputed", tol=1e-8).fit(numbered[rows], LABELS[rows])
    expected = db.SVC(kernel="linear", tol=1e-8).fit(X[rows], LABELS[rows])
    assert model.decision_function(numbered) == pytest.approx(expected.decision_function(X), abs=1e-6)
    assert model.support_.tolist() == expected.support_.tolist()


def test_libsvm_layout_in_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    values = [" ".join(f"{column}:{value:g}" for column, value in enumerate(row, 1)) for row in GRAM]
    for name, serials in (("train", range(1, 41)), ("test", "?" * 40)):
        lines = zip(LABELS, serials, values, strict=True)
        (tmp_path / name).write_text("".join(f"{label} 0:{serial} {row}\n" for label, serial, row in lines))
    assert main(["fit", "train", "--kernel", "precomputed", "--set", "C=100", "-o", "m"]) == 0
    assert main(["predict", "m", "test"]) == 0
    assert "accuracy 1.0000" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kernel", ["linear", "poly"])
@pytest.mark.parametrize("zero_column_count", [0, 4000])
def test_one_class_sparse_matches_dense_where_points_surround_the_origin(kernel, zero_column_count):
    points = np.pad(np.vstack([X, -X]), ((0, 0), (0, zero_column_count)))
    for convert in (np.asarray, sparse.csr_matrix):
        assert (db.OneClassSVM(kernel=kernel).fit(convert(points)).predict(convert(points)) == 1).all()
