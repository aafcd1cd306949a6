"""Model files: a saved model loads unchanged, and any other file is rejected."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import dualbench as db

# Written by dualbench 0.1.0. Never replace these: every later release must open them.
RELEASED = Path(__file__).parent / "models"
X = np.random.default_rng(0).normal(size=(40, 3))
Y = np.arange(40) % 3


def test_version_1_classifier_opens():
    model = db.load_model(RELEASED / "plants_v1.model")
    rows = pd.DataFrame({"soil": ["clay", "sand", "clay"], "height": [1.0, 8.0, 4.5]})
    assert model.predict(rows).tolist() == ["moss", "palm", "fern"]
    assert model.certificate.status == "optimal" and "Σ" in str(model.derivation)


def test_version_1_regression_opens():
    """The flattest line within 1/2 of (0, 0), (1, 2) and (2, 4) is 1/2 + 3x/2."""
    assert db.load_model(RELEASED / "line_v1.model").predict([[0], [10]]) == pytest.approx([0.5, 15.5])


def test_version_1_problem_with_a_trailing_bound_opens():
    model = db.load_model(RELEASED / "trailing_bound_v1.model")
    with zipfile.ZipFile(RELEASED / "trailing_bound_v1.model") as archive:
        assert b"b, t >= 0" in archive.read("model.json")
    assert model.predict([[0], [10]]) == pytest.approx([-3, 17])
    assert "b_lo" not in str(model.derivation)


@pytest.mark.parametrize(
    ("estimator", "points", "labels"),
    [
        (db.SVC(), pd.DataFrame(X, columns=list("abc")), np.array(list("xyz"))[Y]),
        (db.SVC(kernel="exp(-norm1(u - v))"), X, Y > 0),
        (db.SVC(kernel="precomputed"), X @ X.T, Y),
        (db.NuSVC(kernel="poly"), sparse.csr_matrix(X * (X > 0)), Y),
        (db.SVR(kernel="linear"), X, Y),
        (db.SVR(epsilon=5), X, Y),
        (db.SVM("lasso"), X, Y),
        (db.OneClassSVM(), X, None),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_saved_estimator_predicts_as_it_did(tmp_path, estimator, points, labels):
    db.save_model(estimator.fit(points, labels, np.linspace(1, 2, 40)), tmp_path / "m")
    model = db.load_model(tmp_path / "m")
    assert model.predict(points).tolist() == estimator.predict(points).tolist()
    assert model.certificate == estimator.certificate_
    assert str(model.derivation) == str(estimator.derivation_)


def test_a_failed_save_keeps_the_existing_file(tmp_path):
    (tmp_path / "m").write_text("old")
    for estimator in (db.SVC(), db.SVC(kernel=lambda a, b: a @ b.T).fit(X, Y)):
        with pytest.raises(db.DualbenchError):
            db.save_model(estimator, tmp_path / "m")
    assert (tmp_path / "m").read_text() == "old"


def rewrite_model(path, changes=None, members=None):
    with zipfile.ZipFile(RELEASED / "plants_v1.model") as old, zipfile.ZipFile(path, "w") as new:
        content = {name: old.read(name) for name in old.namelist()}
        content["model.json"] = json.dumps({**json.loads(content["model.json"]), **(changes or {})})
        for name, array in (members or {}).items():
            np.save(buffer := io.BytesIO(), array)
            content[name] = buffer.getvalue()
        for name, data in content.items():
            new.writestr(name, data)
    return path


@pytest.mark.parametrize(
    ("changes", "members", "message"),
    [
        ({"version": 3}, None, "Upgrade"),
        ({"format": "other"}, None, "not a dualbench model"),
        ({"classes": ["fern"]}, None, "damaged"),
        ({"kernel": {"name": "rbf", "gamma": "1"}}, None, "damaged"),
        ({"kernel": {"name": "rbf", "gamma": -1}}, None, "damaged"),
        ({"kernel": {"name": "rbf"}}, None, "damaged"),
        ({"kernel": {"name": "poly", "gamma": 1, "degree": 0.5}}, None, "damaged"),
        ({"problem": "import os"}, None, "damaged"),
        (None, {"offsets.npy": np.full(3, np.nan)}, "damaged"),
        (None, {"points.npy": np.ones((2, 2))}, "damaged"),
        (None, {"scale.npy": np.array([{}])}, "damaged"),
    ],
)
def test_a_file_with_invalid_content_is_rejected(tmp_path, changes, members, message):
    with pytest.raises(db.DualbenchError, match=message):
        db.load_model(rewrite_model(tmp_path / "m", changes, members))


def list_replacements(value):
    """Yield `value` with one field, at any depth, replaced by a value of another type."""
    is_number = type(value) in (int, float)
    for other in ([], {}, None, "1", True, 0.5, [[1]]):
        if type(other) is not type(value) and not (is_number and other == 0.5):
            yield other
    if isinstance(value, dict):
        yield from ({**value, key: new} for key in value for new in list_replacements(value[key]))
    elif isinstance(value, list):
        yield from ([new, *value[1:]] for new in list_replacements(value[0]))


def test_every_field_of_the_wrong_type_is_rejected(tmp_path):
    with zipfile.ZipFile(RELEASED / "plants_v1.model") as archive:
        document = json.loads(archive.read("model.json"))
    for key, value in document.items():
        for replacement in list_replacements(value):
            with pytest.raises(db.DualbenchError, match="damaged|not a dualbench model"):
                db.load_model(rewrite_model(tmp_path / "m", {key: replacement}))


def test_a_truncated_or_corrupted_file_never_gives_other_predictions(tmp_path):
    content, rows = (RELEASED / "plants_v1.model").read_bytes(), [[3.0, "clay"], [7.0, "sand"]]
    expected = db.load_model(RELEASED / "plants_v1.model").decision_function(rows)
    for offset in range(0, len(content), 7):
        (tmp_path / "cut").write_bytes(content[:offset])
        with pytest.raises(db.DualbenchError):
            db.load_model(tmp_path / "cut")
        (tmp_path / "changed").write_bytes(
            content[:offset] + bytes([content[offset] ^ 0x55]) + content[offset + 1 :]
        )
        try:
            model = db.load_model(tmp_path / "changed")
        except db.DualbenchError:
            continue
        assert (model.decision_function(rows) == expected).all()
