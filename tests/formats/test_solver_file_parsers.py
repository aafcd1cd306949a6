import csv
from math import inf

import highspy
import numpy as np
import pytest
from scipy import io, sparse

import dualbench as db
from dualbench.errors import DualbenchError
from dualbench.formats.solver_files.model import MatrixModel
from dualbench.formats.solver_files.mps_writer import format_mps
from dualbench.formats.solver_files.reader import read_model
from dualbench.solvers.records import QP

MPS = """NAME demo
OBJSENSE MAXIMIZE
ROWS
 N cost
 L cap
 E band
COLUMNS
 x cost 1 cap 2
 x band 1
 y cost -3 band 1
RHS
 rhs cap 4 cost -5
 rhs band 0.3
RANGES
 rng band -0.2
BOUNDS
 UP bnd x 7
 MI bnd y
QUADOBJ
 x x -2
 y x 1
 y y -4
ENDATA
"""
LP = """\\ The same model.
Maximize
 cost: x - 3y + 5 + [ -2 x^2 + 2 x * y
   - 4 y ^ 2 ] / 2
Subject To
 cap: x + 0 + x <= 4
 band: 0.1 <= x + y <= 0.3
Bounds
 x <= 7
 y free
End
"""
GLPK_HEADER = "* Problem:\n* Class: LP\n* Rows: 2\n* Columns: 2\n* Non-zeros: 3\n* Format: Free MPS\n"


def list_numbers(model):
    qp, (P, q, r) = model.qp, model.compute_file_objective()
    parts = [P.toarray(), q, r, qp.A.toarray(), qp.l, qp.u, model.lower, model.upper]
    return [model.maximize, *(np.asarray(part).tolist() for part in parts)]


def read_with_highs(path):
    highs = highspy.Highs()
    highs.silent()
    assert highs.readModel(str(path)) != highspy.HighsStatus.kError
    return highs


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.mps", MPS),
        ("M.QPS.gz", "\ufeff" + MPS.replace("\n", "\r\n\r\n")),
        ("m.mps", MPS.replace(" ", "\t").replace("MAXIMIZE", "\n max")),
        ("m.mps", MPS.replace("\n ", "\n")),
        ("m.mps", MPS.replace(" rhs", "").replace(" bnd", "").replace("band 1\n", "band 1D0 $ note\n")),
        ("m.mps", MPS.replace("QUADOBJ", "QMATRIX\n x y 1")),
        ("m.mps", MPS.replace("QUADOBJ", "ENDATA\nNAME demo\nQSECTION cost")),
        (
            "m.mps",
            "*SENSE:Maximize\n" + MPS.replace("RANGES", " rhs cap 4\nRANGES") + "\x1a\nsaved at noon\n",
        ),
        ("m.mps", MPS.replace("ENDATA", "SOS\nENDATA")),
        ("m.lp", LP),
        ("m.lp", LP.replace(" + 5", "").replace("Subject", "\\* constant term = 5 *\\\nSubject")),
        ("m.lp", LP.replace("Subject To", "\\**** rows\nst:").replace("End", "\\****\\\nSOS\nEnd")),
        ("m.lp", LP.replace("x <= 7", "x <= 3\n y >= 1\n x <= 7").replace("cost:", "min:\n")),
        ("m.lp", LP.replace("y free", "-inf <= y <= +INF").replace("Subject To\n", "s.t. \\* a *\\ b\n")),
    ],
)
def test_equivalent_files_give_the_same_model(save_file, name, text):
    model = read_model(save_file(name, text))
    assert (model.column_names, model.row_names) == (("x", "y"), ("cap", "band"))
    assert list_numbers(model) == [
        *(True, [[-2, 1], [1, -4]], [1, -3], 5),
        *([[2, 0], [1, 1]], [-inf, 0.1], [4, 0.3], [0, -inf], [7, inf]),
    ]


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (MPS, "x band 1", "x bend 1", "line 9: unknown row 'bend'"),
        (MPS, "x band 1", "x band", "line 9.*fields"),
        (MPS, "x band 1", "x cap 1", "line 9.*two entries"),
        (MPS, "x band 1", "x band 1,5", "line 9.*'1,5'"),
        (MPS, "x band 1", "x band nan", "line 9.*finite"),
        (MPS, "UP bnd x", "UP bnd z", "line 17: unknown variable 'z'"),
        (MPS, "UP bnd x 7", "UP bnd x", "line 17.*lacks a value"),
        (MPS, "UP bnd x 7", "UP bnd x -7", "line 17.*negative upper bound"),
        (MPS, "UP bnd x 7", "UP bnd x 7\n UP bnd x 8", "two different upper"),
        (MPS, "UP bnd x 7", "LO bnd x 1e30", "infinite"),
        (MPS, "UP bnd x 7", "BV bnd x", "'x' is a binary"),
        (MPS, " y cost", " m 'MARKER' 'INTORG'\n y cost", "'y' is an integer"),
        (MPS, "rhs band", "other band", "two sets"),
        (MPS, "y x 1", "y z 1", "unknown variable 'z'"),
        (MPS, "y x 1", "y x 1\n x y 1", "both triangles"),
        (MPS, "QUADOBJ", "QMATRIX", "line 21.*not symmetric"),
        (MPS, "QUADOBJ", "QCMATRIX cap", "'cap' is a quadratic constraint"),
        (MPS, "QUADOBJ", "QSECTION cap", "'cap' is a quadratic constraint"),
        (MPS, "RANGES", "RANGE", "line 14: unknown MPS section"),
        (MPS, "ENDATA", "", "ENDATA"),
        (MPS, "ENDATA", "ENDATA\nBOUNDS\n LO bnd x 1\nENDATA", "line 24.*follows ENDATA"),
        (MPS, "ENDATA", "SOS\n S1 SOS s 1\nENDATA", "SOS section"),
        (MPS, "RHS", " x cost 1\nRHS", "line 11.*not consecutive"),
        (MPS, "MI bnd y", "FR bnd y\n UP bnd y 1", "line 19.*two different upper"),
        (MPS, "ROWS", " MIN\nROWS", "both MIN and MAX"),
        (MPS, "OBJSENSE MAXIMIZE", "*SENSE:Maximize", "line 2.*SENSE:Maximize.*no OBJSENSE"),
        (MPS, "OBJSENSE MAXIMIZE", "*<meta origsense='MAX'>", "line 2.*marks a maximization"),
        (MPS, "NAME", GLPK_HEADER + "NAME", "line 1.*GLPK.*constant -5"),
        (LP, "+ 0 + x", "+ [ x ^ 2 ]", "'cap' is a quadratic constraint"),
        (LP, "<= 4", "<= 4 + y", "line 6"),
        (LP, "<= 4", "<= y", "line 6.*left side"),
        (LP, "x + y <= 0.3", "x\n - y <= 0.3", "line 8.*may continue"),
        (LP, "y <= 0.3", "y >= 0.3", "range"),
        (LP, "x - 3y", "x 3y", "line 3"),
        (LP, "x^2", "x^3", "square"),
        (LP, "+ 0 + x", "+ 1 + x", "line 6: 'cap' has the constant 1"),
        (LP, "] / 2", "]", "line 4.*no / 2"),
        (LP, "<= 4", "<= 4 floor: x >= 1", "line 6.*the line to end"),
        (LP, "Bounds\n x <= 7", "Bounds:\n -1 <= x <= 7", "line 9.*'Bounds:' is the label"),
        (LP, "Subject To", "\\* constant term = 2 *\\\nSubject To", "line 5.*constant 2, but it has 5"),
        (LP, "End", "SOS\n s: S1:: x:1 y:2\nEnd", "not supported"),
        (LP, "End", "General\n y\nEnd", "'y' is an integer"),
        (LP, "End", "Binaries x\nEnd", "'x' is a binary"),
        (LP, "End", "", "End"),
        (LP, "Maximize", "", "Minimize or Maximize"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_file_raises_with_line_and_cause(save_file, text, old, new, message):
    with pytest.raises(DualbenchError, match=message):
        read_model(save_file("m.lp" if text is LP else "m.mps", text.replace(old, new)))


@pytest.mark.parametrize(
    ("rows", "bounds"),
    [
        ("\\* start\n e: y >= 2\n \\ end *\\", ""),
        ("\\* dropped *\\ e: y >= 2", ""),
        ("e: >= -0\n <= 1", ""),
        ("e: >= 1", ""),
        ("floor: y >= 2\n floor: x <= 1", ""),
        ("min:\n y >= 2\n end:\n x <= 1\n bounds:\n x >= -1", ""),
        ("int + y >= 2", "int <= 0.5"),
        ("", "1 <= z <= 4\n w free"),
        ("", "y >= 3\n y >= 2"),
        ("", "y <= -1"),
    ],
)
def test_lp_file_has_the_result_that_highs_gives(save_file, rows, bounds):
    text = f"Minimize\n 2 x + 3 y\nSubject To\n floor: x + y >= 4\n x <= 3\n {rows}\nBounds\n {bounds}\nEnd\n"
    path = save_file("m.lp", text)
    result, highs = db.solve(db.load(path)), read_with_highs(path)
    highs.run()
    assert read_model(path).qp.A.shape == (highs.getNumRow(), highs.getNumCol())
    assert result.status == highs.modelStatusToString(highs.getModelStatus()).lower()
    assert result.status == "infeasible" or result.objective == pytest.approx(highs.getObjectiveValue())


@pytest.mark.parametrize("suffix", ["mps", "lp"])
def test_file_written_by_highs_is_read(save_file, tmp_path, suffix):
    """HiGHS omits from COLUMNS the variables that occur only in the quadratic part."""
    text = "min\n x + 3 + [ 2 q^2 + 2 r^2 ]/2\nst\n x >= 1\n >= -1\nbounds\n z <= 4\n q >= 2\nend\n"
    read_with_highs(save_file("in.lp", text)).writeModel(str(tmp_path / f"out.{suffix}"))
    assert db.solve(db.load(tmp_path / f"out.{suffix}")).objective == pytest.approx(8)


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8", "utf-16"])
@pytest.mark.parametrize(("name", "text"), [("m.mps", MPS), ("m.lp", LP)], ids=["mps", "lp"])
def test_names_outside_ascii_are_read(save_file, name, text, encoding):
    assert read_model(save_file(name, text.replace("cap", "año").encode(encoding))).row_names == (
        "año",
        "band",
    )


def test_unusual_names_and_tiny_entries(save_file):
    model = read_model(
        save_file("m.lp", "min\n x[1,2] + 1e-12 end_1\nst\n x[1,2] >= 1\n c1: end_1 >= 2\nend")
    )
    assert (model.column_names, model.row_names) == (("x[1,2]", "end_1"), ("c1_", "c1"))
    assert model.qp.q.tolist() == [1, 1e-12]
    fixed = "ROWS\n N  COST\n G  ROW 1\nCOLUMNS\n    COL 1     ROW 1               2.\nENDATA"
    model = read_model(save_file("m.mps", fixed))
    assert (model.column_names, model.row_names, model.qp.A[0, 0]) == (("COL 1",), ("ROW 1",), 2)


@pytest.mark.parametrize(("name", "text"), [("m.mps", MPS), ("m.lp", LP)], ids=["mps", "lp"])
def test_mutated_file_is_parsed_or_rejected(save_file, name, text):
    rng, words, rejected_count = np.random.default_rng(0), text.replace("\n", " \n ").split(" "), 0
    for _ in range(300):
        mutant = list(words)
        mutant[rng.integers(len(words))] = str(rng.choice([*words, "inf", "1e999", "$"]))
        try:
            model = read_model(save_file(name, " ".join(mutant).replace(" \n ", "\n")))
            assert np.isfinite(model.qp.A.data).all() and np.isfinite([*model.qp.q, model.qp.r]).all()
        except DualbenchError:
            rejected_count += 1
    assert rejected_count > 100


def test_written_model_round_trips_and_matches_highs(save_file):
    bounds = np.array([(0, inf), (-inf, inf), (-inf, -2), (0.1, 0.3), (2, 2), (-1e9, 0.7), (-3, inf)]).T
    A = sparse.csc_matrix(np.random.default_rng(0).normal(size=(7, 7)))
    names = ("x[1,2]", "a b", "a_b", "objective", "$", "RHS", "y")
    l = np.array([0, -inf, -inf, 0.1, 2, -9, -3])
    qp = QP((A.T @ A).tocsc(), -np.arange(7.0), A, l, bounds[1], -2.5)
    model = MatrixModel("m", True, qp, *bounds, names, names)
    path = save_file("m.mps", format_mps(model))
    assert list_numbers(read_model(path)) == list_numbers(model)
    read = read_with_highs(path).getModel()
    assert [read.lp_.col_lower_, read.lp_.col_upper_] == bounds.tolist()
    assert (read.lp_.offset_, read.lp_.sense_) == (2.5, highspy.ObjSense.kMaximize)
    assert read.lp_.row_lower_ == pytest.approx(np.delete(l, 1))
    assert read.hessian_.value_ == pytest.approx(sparse.tril(-qp.P, format="csc").data)


def test_public_files_have_their_expected_results(public_data, save_file):
    def read_rows(path):
        return list(csv.reader((public_data / path).read_text().splitlines()))[1:]

    cases = [(f"netlib/{name}.mps", result) for name, result in read_rows("netlib/optimal.csv")]
    cases += [(f"formats/{name}", result) for name, result, _ in read_rows("formats/expected.csv")]
    for name, result in cases:
        if result == "unsupported_quadratic_constraint":
            with pytest.raises(DualbenchError, match="quadratic constraint"):
                read_model(public_data / name)
            continue
        highs = read_with_highs(save_file("m.mps", format_mps(read_model(public_data / name))))
        highs.run()
        if result.isalpha():
            assert result in highs.modelStatusToString(highs.getModelStatus()).lower(), name
        else:
            assert highs.getObjectiveValue() == pytest.approx(float(result), rel=1e-6), name


def test_qps_files_match_their_mat_files(public_data):
    def compute_fingerprint(P, q, r, A, l, u):
        """The .mat files order their rows differently, so each row is reduced to a few numbers and sorted."""
        probe = np.random.default_rng(0).integers(1, 1000, A.shape[1])
        rows = np.column_stack([A @ probe, np.ravel(l), np.ravel(u)]).astype(float).clip(-1e19, 1e19)
        # The .mat files take `UP 0` to remove the lower bound, which only a negative value may do.
        bounds = rows[-A.shape[1] :]
        bounds[bounds[:, 2] == 0, 1] = 0
        return np.concatenate([P @ probe, np.ravel(q), np.ravel(r), *rows[np.lexsort(rows.round(6).T)]])

    for path in (public_data / "maros_meszaros").glob("*.QPS"):
        model, reference = read_model(path), io.loadmat(path.with_suffix(".mat"), spmatrix=False)
        qp, A = model.qp, sparse.vstack([model.qp.A, sparse.eye(len(model.lower))])
        read = compute_fingerprint(qp.P, qp.q, qp.r, A, [*qp.l, *model.lower], [*qp.u, *model.upper])
        assert np.allclose(read, compute_fingerprint(*(reference[key] for key in "PqrAlu")), rtol=1e-12), (
            path.name
        )
