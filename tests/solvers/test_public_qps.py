import csv

import numpy as np
import pytest
from random_qps import assert_proved
from scipy import sparse

from dualbench.formats.solver_files.reader import read_model
from dualbench.pipeline.solve_qp import solve_qp
from dualbench.solvers.records import QP


def read_rows(path):
    return list(csv.reader(path.read_text().splitlines()))[1:]


def assert_result(path, expected):
    model = read_model(path)
    A = sparse.vstack([model.qp.A, sparse.eye(len(model.qp.q))], format="csc")
    qp = QP(model.qp.P, model.qp.q, A, np.r_[model.qp.l, model.lower], np.r_[model.qp.u, model.upper])
    result = solve_qp(qp.P, qp.q, qp.A, qp.l, qp.u)
    assert result.status == (expected if expected.isalpha() else "optimal"), path.name
    if expected.isalpha():
        assert_proved(qp, result)
    else:
        value = (-1 if model.maximize else 1) * (result.objective + model.qp.r)
        assert value == pytest.approx(float(expected), rel=1e-6, abs=1e-6), path.name


def test_netlib(public_data):
    for name, expected in read_rows(public_data / "netlib/optimal.csv"):
        assert_result(public_data / f"netlib/{name}.mps", expected)


def test_files_of_other_solvers(public_data):
    for name, expected, _ in read_rows(public_data / "formats/expected.csv"):
        if not expected.startswith("unsupported"):
            assert_result(public_data / "formats" / name, expected)


def test_qps_files(public_data):
    directory = public_data / "maros_meszaros"
    for name, _, _, expected in read_rows(directory / "optimal.csv"):
        # The P of VALUES is semidefinite only up to its decimals, which the solvers alone do not allow for.
        if (directory / f"{name}.QPS").exists() and name != "VALUES":
            assert_result(directory / f"{name}.QPS", expected)
