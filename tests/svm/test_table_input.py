"""fit and predict use every row and column of a table, or say why they cannot."""

import json
import time

import numpy as np
import pytest

import dualbench as db
from dualbench.cli.main import main

NUMERIC = "h,w,kind\n1,1,a\n2,1,a\n8,9,b\n9,9,b\n"
TEXT = "red,small,a\nred,big,a\ngreen,small,b\ngreen,big,b\nblue,tiny,b\n"


@pytest.fixture
def write_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_text(text, name="table.csv", encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding=encoding)
        return name

    return write_text


@pytest.mark.parametrize(
    ("text", "row_count"),
    [("red,small\ngreen,big\ngreen,big\n", 3), ("RED,small\n", 1), ("red,small,\ngreen,big,\n", 2)],
)
def test_known_categories_in_the_first_row_are_data(write_file, text, row_count):
    model = db.fit(write_file(TEXT))
    assert len(model.predict(write_file(text))) == row_count


def test_known_names_in_the_first_row_are_a_header(write_file):
    model = db.fit(write_file("colour,size,kind\n" + TEXT))
    assert model.predict(write_file("Size,Colour\nbig,green\n")).tolist() == ["b"]
    with pytest.raises(db.DualbenchError, match="--no-header"):
        model.predict(write_file("pink,huge\ngreen,big\n"))


def test_separators_inside_the_only_feature_are_text(write_file):
    model = db.fit(write_file("genre,kind\n" + "Action|Drama,a\nComedy|War,b\n" * 3))
    assert model.predict(write_file("genre\nComedy|War\nAction|Drama\n")).tolist() == ["b", "a"]


def test_header_options(write_file, capsys):
    path = write_file(NUMERIC.replace("h,w", "400,500"))
    assert main(["fit", path, "-o", "m"]) == 2 and "--header" in capsys.readouterr().err
    assert main(["fit", path, "-o", "m", "--header", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["classes"] == ["a", "b"]
    write_file("500,400\n9,8\n")
    assert main(["predict", "m", path]) == 0 and capsys.readouterr().out == "b\n"
    assert main(["predict", "m", path, "--no-header"]) == 0 and len(capsys.readouterr().out.split()) == 2
    write_file(NUMERIC.replace("h,w", "400,500"))
    assert main(["solve", "svc", "--data", path, "--header"]) == 0


def test_empty_row_is_reported_by_fit_and_rejected_by_predict(write_file, capsys):
    assert main(["fit", write_file(NUMERIC.replace("8,9", ",,\n8,9")), "-o", "m"]) == 0
    assert "empty cells: 1, the first on line 4" in capsys.readouterr().err
    with pytest.raises(db.DualbenchError, match="line 3"):
        db.load_model("m").predict(write_file("h,w\n1,1\n,\n9,9\n"))


def test_one_class_fit_uses_a_text_column_unless_it_is_the_target(write_file):
    assert db.fit(write_file(NUMERIC), "one_class").columns.names == ("h", "w", "kind")
    assert db.fit(write_file(NUMERIC), "one_class", target="kind").columns.names == ("h", "w")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_excel_encodings(write_file, encoding):
    text = "año;tamaño;clase\n1;1,5;niño\n2;1,0;niño\n8;9,5;adulto\n9;9,0;adulto\n"
    assert db.fit(write_file(text, encoding=encoding)).classes == ("adulto", "niño")


def test_arff_nominal_attribute_is_categorical(write_file):
    header = "@relation r\n@attribute h real\n@attribute w {1,9}\n@attribute kind {a,b}\n@data"
    path = write_file(NUMERIC.replace("h,w,kind", header), "table.arff")
    model = db.fit(path)
    assert model.encoding.categories == {1: ("1", "9")} and model.predict(path).tolist() == list("aabb")


@pytest.mark.parametrize(
    ("problem", "options", "is_scaled"),
    [
        ("svr", {}, True),
        ("nu_svr", {"givens": {"nu": 0.4, "gamma": 1}}, True),
        ("svr", {"givens": {"C": 1}}, False),
        ("svr", {"givens": {"epsilon": 0.1}}, False),
        ("svr", {"scale_target": False}, False),
        ("ridge", {}, False),
    ],
)
def test_regression_target_is_standardised_unless_its_unit_matters(write_file, problem, options, is_scaled):
    path = write_file("x,y\n" + "".join(f"{x},{1000 * x}\n" for x in range(20)))
    assert (db.fit(path, problem, **options).target_scale > 1) == is_scaled


def test_tune_does_not_standardise_the_target_under_a_grid_of_c(write_file):
    path = write_file("x,y\n" + "".join(f"{x},{1000 * x}\n" for x in range(20)))
    assert not db.tune(path, "svr", grid={"C": [1], "gamma": [1]}, folds=2).data.scale_target


def test_matching_columns_in_another_case_is_not_quadratic(write_file):
    names = ",".join(f"c{index}" for index in range(10_000))
    rows = "".join(",".join(map(str, row)) + "\n" for row in np.arange(2).repeat(10_001).reshape(2, -1))
    model, durations = db.fit(write_file(f"{names},y\n{rows}")), []
    for header in (names, names.upper()):
        path, start = write_file(f"{header},y\n{rows}"), time.process_time()
        assert model.predict(path).tolist() == [0, 1]
        durations.append(time.process_time() - start)
    assert durations[1] < 5 * durations[0]
