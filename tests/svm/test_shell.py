"""fit, predict and tune from the command line."""

import json

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import svm
from sklearn.compose import make_column_transformer
from sklearn.datasets import dump_svmlight_file
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import dualbench as db
from dualbench.cli.main import main
from dualbench.svm.tuning import _assign_folds


@pytest.fixture
def plants(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, kind = np.random.default_rng(0), np.arange(90) % 3
    frame = pd.DataFrame(
        {
            "height": (100 * (kind + rng.normal(size=90) / 2)).round(1),
            "soil": np.array(["clay", "sand", "peat"])[(kind + (rng.random(90) < 0.4)) % 3],
            "width": rng.normal(size=90).round(3),
            "kind": np.array(["fern", "palm", "moss"])[kind],
        }
    )
    frame.to_csv("plants.csv", index=False)
    return frame


@pytest.fixture
def run(capsys):
    def run_command(line, code=0):
        assert main(line.split()) == code
        return capsys.readouterr()

    return run_command


def build_pipeline(estimator, numbers=("height", "width"), texts=("soil",)):
    parts = (StandardScaler(), list(numbers)), (OneHotEncoder(handle_unknown="ignore"), list(texts))
    return make_pipeline(make_column_transformer(*parts, sparse_threshold=0), estimator)


def test_the_defaults_are_a_standardised_gaussian_classifier(plants, run):
    document = json.loads(run("fit plants.csv -o m --tol 1e-7 --json").out)
    reference = build_pipeline(svm.SVC(tol=1e-7)).fit(plants, plants.kind)
    assert document["status"] == "optimal" and document["classes"] == ["fern", "moss", "palm"]
    assert document["support_vectors"] == len(reference[-1].support_)
    out, err = run("predict m plants.csv")
    assert out.split() == reference.predict(plants).tolist()
    assert f"accuracy {reference.score(plants, plants.kind):.4f}" in err
    assert db.load_model("m").decision_function(plants) == pytest.approx(
        reference.decision_function(plants), abs=1e-5
    )


def test_a_regression_on_a_named_target(plants, run):
    settings = "--set C=50 --set epsilon=2 --set gamma=0.3 --tol 1e-8"
    run(f"fit plants.csv -o m --problem svr --target height {settings}")
    reference = build_pipeline(svm.SVR(C=50, epsilon=2, gamma=0.3, tol=1e-8), ["width"], ["soil", "kind"])
    expected = reference.fit(plants, plants.height).predict(plants)
    document = json.loads(run("predict m plants.csv --json").out)
    assert document["predictions"] == pytest.approx(expected, abs=1e-3)
    assert document["score"]["r2"] == pytest.approx(reference.score(plants, plants.height))


def test_a_scaled_target_is_predicted_in_its_own_unit(plants, run):
    assert not run("fit plants.csv -o m --problem svr --target height --tol 1e-8").err
    spread = plants.height.std(ddof=0)
    reference = build_pipeline(svm.SVR(C=spread, epsilon=spread / 10, tol=1e-8), ["width"], ["soil", "kind"])
    expected = reference.fit(plants, plants.height).predict(plants)
    assert list(map(float, run("predict m plants.csv").out.split())) == pytest.approx(expected, abs=1e-3)


def test_columns_are_matched_by_name_or_else_by_position(plants, run):
    run("fit plants.csv -o m")
    expected = run("predict m plants.csv").out
    plants[["width", "soil", "height"]].assign(note="").rename(columns=str.upper).to_csv(
        "a.csv", sep=";", decimal=","
    )
    plants.drop(columns="kind").to_csv("b.csv", header=False, index=False)
    assert run("predict m a.csv") == run("predict m b.csv") == (expected, "")
    plants[:1].to_csv("c.csv", header=False, index=False)
    assert run("predict m c.csv").out == expected.splitlines(True)[0]
    plants.rename(columns={"width": "widht"}).to_csv("d.csv", index=False)
    assert "lacks the model's column 'width'\nDid you mean 'widht'" in run("predict m d.csv", 2).err


def test_unseen_categories_and_unknown_targets_are_reported(plants, run):
    run("fit plants.csv -o m")
    reference = build_pipeline(svm.SVC()).fit(plants, plants.kind)
    plants.loc[:9, "soil"], plants.loc[:4, "kind"] = "loam", ""
    plants.to_csv("new.csv", index=False)
    out, err = run("predict m new.csv")
    assert out.split() == reference.predict(plants).tolist()
    assert "'soil' has 'loam'" in err and "5 of the 90 rows have no target" in err and "of 85 rows" in err


def test_letter_case_matters_only_where_training_had_both(plants, run):
    run("fit plants.csv -o m")
    plants.assign(soil=plants.soil.str.upper(), kind=plants.kind.str.title()).to_csv("loud.csv", index=False)
    assert run("predict m loud.csv") == run("predict m plants.csv")
    plants.loc[0, "soil"] = "Clay"
    plants.to_csv("mixed.csv", index=False)
    assert "'Clay', 'clay' count as different" in run("fit mixed.csv -o m").err


@pytest.mark.parametrize("column", ["height", "soil", "kind"])
def test_an_empty_cell_is_named(plants, run, tmp_path, column):
    plants.loc[7, column] = None
    plants.to_csv("gap.csv", index=False)
    err = run("fit gap.csv -o m", 2).err
    assert "line 9" in err and f"('{column}') is empty" in err and not (tmp_path / "m").exists()


def test_libsvm_files_keep_their_labels_and_may_differ_in_width(plants, run, tmp_path):
    X, y = plants[["height", "width"]].to_numpy(), np.where(plants.kind == "fern", 1, -1)
    dump_svmlight_file(X, y, "train", zero_based=False)
    (tmp_path / "train").write_text(
        (tmp_path / "train").read_text().replace("\n1 ", "\n+1 ").replace("1 ", "+1 ", 1)
    )
    run("fit train -o m")
    reference = make_pipeline(StandardScaler(), svm.SVC()).fit(X, y)
    dump_svmlight_file(X[:, :1], y, "narrow", zero_based=False)
    dump_svmlight_file(np.column_stack([X, y]), y, "wide", zero_based=False)
    assert run("predict m narrow").out.split() == [f"{k:+}" for k in reference.predict(X * [1, 0])]
    out, err = run("predict m wide")
    assert out.split() == [f"{k:+}" for k in reference.predict(X)] and "no feature '3'" in err


def test_a_problem_without_targets_finds_outliers(plants, run):
    plants[["height", "width"]].to_csv("points.csv", index=False)
    run("fit points.csv -o m --problem one_class --set nu=0.2")
    out, err = run("predict m points.csv")
    assert 12 <= out.split().count("-1") <= 24 and not err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit plants.csv -o m --target height", "--problem svr"),
        ("fit plants.csv -o m --problem svr", "is text"),
        ("fit plants.csv -o m --set c=1", "Did you mean 'C'"),
        ("fit plants.csv -o m --set gamma=-1", "positive"),
        ("fit plants.csv -o m --tol 0", "tolerance"),
        ("fit plants.csv -o plants.csv", "overwrite"),
        ("fit plants.csv -o nowhere/m", "cannot write the file"),
        ("predict plants.csv plants.csv", "not a dualbench model"),
        ("tune plants.csv --folds 1", "folds"),
        ("tune plants.csv --grid C", "NAME=VALUES"),
        ("tune plants.csv --grid C=-1,0", "declared > 0"),
        ("tune plants.csv --problem one_class", "no score"),
    ],
)
def test_bad_input_is_explained(plants, run, line, message):
    assert message in run(line, 2).err


def test_tune_scales_inside_the_folds(plants):
    tuning = db.tune("plants.csv", grid={"C": [0.5, 20], "gamma": [0.1, 2]}, folds=3, tol=1e-7)
    folds = _assign_folds(tuning.data, 3, 0)
    assert pd.crosstab(folds, plants.kind).to_numpy().tolist() == [[10] * 3] * 3
    for trial in tuning.trials:
        reference = build_pipeline(svm.SVC(**trial.values, tol=1e-7))
        scores = cross_val_score(reference, plants, plants.kind, cv=PredefinedSplit(folds))
        assert trial.scores == pytest.approx(scores) and trial.spread == pytest.approx(scores.std(ddof=1))
    assert tuning.best.mean == max(trial.mean for trial in tuning.trials)


def test_tune_writes_the_best_model_and_a_heat_map(plants, run, tmp_path):
    document = json.loads(run("tune plants.csv --folds 2 -o best --plot map.svg --json").out)
    assert len(document["trials"]) == 16 and b"<svg" in (tmp_path / "map.svg").read_bytes()
    run("fit plants.csv -o same --set C={C} --set gamma={gamma}".format(**document["best"]["parameters"]))
    assert (tmp_path / "best").read_bytes() == (tmp_path / "same").read_bytes()


def test_tune_continues_past_a_singleton_class_and_failing_values(plants, run):
    plants.loc[0, "kind"] = "oak"
    plants.to_csv("rare.csv", index=False)
    out = run("tune rare.csv --problem nu_svc --set gamma=1 --grid nu=0.03,0.9 --folds 2").out
    assert "infeasible" in out and "Best: nu = 0.03" in out


def test_tune_runs_unchanged_on_a_dask_cluster(plants, run):
    distributed = pytest.importorskip("distributed")
    options = {"grid": {"C": [1, 10], "gamma": [0.5]}, "folds": 2}
    alone = db.tune("plants.csv", **options).to_json()
    cluster = distributed.LocalCluster(1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None)
    with cluster, distributed.Client(cluster) as client:
        with joblib.parallel_config(backend="dask"), distributed.get_task_stream(client) as stream:
            assert db.tune("plants.csv", **options).to_json() == alone
        assert stream.data
        line = "tune plants.csv --grid C=1,10 --grid gamma=0.5 --folds 2 --json"
        assert json.loads(run(f"{line} --dask {cluster.scheduler_address}").out) == alone


@pytest.mark.parametrize(
    ("train", "test", "min_accuracy"),
    [
        ("iris.csv", "iris.csv", 0.97),
        ("svmguide1.libsvm", "svmguide1.t.libsvm", 0.96),
        ("a1a.libsvm", "a9a.t.libsvm.gz", 0.83),
    ],
)
def test_public_sets(public_data, run, tmp_path, train, test, min_accuracy):
    run(f"fit {public_data}/svm/{train} -o {tmp_path}/m")
    assert (
        json.loads(run(f"predict {tmp_path}/m {public_data}/svm/{test} --json").out)["score"]["accuracy"]
        > min_accuracy
    )
