"""The command line: options, exit codes, JSON and ASCII terminals."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from scipy.io import savemat

from dualbench.cli.main import COMMANDS, main

POINTS = {"X": [[1, 1], [3, 1], [-1, -1], [-1, -3]], "y": [1, 1, -1, -1]}
TABLE = "a,b,kind\n1,1,yes\n3,1,yes\n-1,-1,no\n-1,-3,no\n"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (main(arguments), *capsys.readouterr())


def start_process(*arguments, **environment):
    command = [sys.executable, "-m", "dualbench", *arguments]
    return subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


@pytest.mark.parametrize("name", ["d.json", "d.npz", "d.mat", "d.csv", "d.libsvm"])
def test_every_data_format_gives_the_same_solution(run, tmp_path, name):
    (tmp_path / "d.json").write_text(json.dumps(POINTS))
    np.savez(tmp_path / "d.npz", **POINTS)
    savemat(tmp_path / "d.mat", POINTS)
    (tmp_path / "d.csv").write_text(TABLE)
    (tmp_path / "d.libsvm").write_text("2 1:1 2:1\n2 1:3 2:1\n1 1:-1 2:-1\n1 1:-1 2:-3\n")
    code, out, _ = run("solve", "svc", "--data", name, "--set", "C=10", "--json")
    result = json.loads(out)
    assert (code, result["status"], result["route"], result["solver"]) == (0, "optimal", "dual", "osqp")
    assert result["variables"]["w"] == pytest.approx([0.5, 0.5])


def test_reports_the_label_mapping(run, tmp_path):
    (tmp_path / "d.csv").write_text(TABLE)
    assert "'no' is y = -1, and 'yes' is y = +1" in run("solve", "svc", "--data", "d.csv")[1]


def test_a_table_binds_the_only_matrix_and_vector(run, tmp_path):
    (tmp_path / "d.csv").write_text("t,u\n2,1\n4,2\n")
    _, out, _ = run("solve", "nnls", "--data", "d.csv", "--target", "t", "--json")
    assert json.loads(out)["variables"]["x"] == pytest.approx([2])


def test_set_takes_fractions_lists_and_files(run, tmp_path):
    (tmp_path / "a.csv").write_text("0.5\n1.5\n")
    for value in ("a=[1/2, 3/2]", "a=a.csv"):
        _, out, _ = run("solve", "simplex_projection", "--set", value, "--exact", "--json")
        assert json.loads(out)["variables"]["x"] == ["0", "1"]


def test_the_dual_file_carries_the_data_and_kernel_that_were_set(run, tmp_path):
    options = ("--set", "C=1/16", "--kernel", "poly(degree=3)")
    (tmp_path / "dual.qp").write_text(run("derive", "xor", "--format", "qp", *options)[1], encoding="utf-8")
    primal, dual = (
        json.loads(run("solve", *arguments, "--json")[1]) for arguments in (("xor", *options), ("dual.qp",))
    )
    assert dual["objective"] == pytest.approx(primal["objective"])
    assert dual["variables"]["alpha"] == pytest.approx(primal["multipliers"]["alpha"])


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["solve", "svcc"], "Did you mean 'svc'"),
        (["solve", "svc", "--set", "C"], "NAME=VALUE"),
        (["solve", "svc", "--set", "C=-1"], "C"),
        (["solve", "svc", "--set", "D=1"], "'D'"),
        (["solve", "svc", "--set", "C=missing.csv"], "missing.csv"),
        (["solve", "svc", "--data", "missing.json"], "missing.json"),
        (["solve", "svc", "--kernel", "rfb"], "rbf"),
        (["solve", "xor", "--route", "primal"], "kernel"),
        (["solve", "svc", "--tol", "-1"], "tolerance"),
        (["derive", "lasso", "--kernel", "rbf"], "kernel trick"),
    ],
)
def test_bad_input_exits_2_with_a_cause(run, arguments, expected_message):
    code, out, err = run(*arguments)
    assert (code, out) == (2, "")
    assert expected_message in err


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example(name, capsys):
    with pytest.raises(SystemExit):
        main([name, "--help"])
    assert f"example:\n  dualbench {name}" in capsys.readouterr().out


def test_an_ascii_terminal_gets_transliterated_output():
    out, err = start_process("derive", "svc", PYTHONIOENCODING="ascii").communicate()
    assert b"0 <= alpha_i <= C" in out
    assert not err


def test_a_closed_pipe_is_no_error():
    process = start_process("derive", "svr")
    process.stdout.close()
    assert not process.stderr.read()
    assert process.wait() == 0


def test_deriving_loads_no_numeric_library():
    script = "import sys; from dualbench.cli.main import main; "
    script += "sys.exit(main(['derive', 'svc']) or 'numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


@pytest.mark.parametrize(
    "command",
    [
        "report input -o ./input",
        "report svc --data input -o input",
        "export svc --set X=input -o input",
        "fit input -o input",
        "tune input --plot input",
    ],
)
def test_no_output_overwrites_an_input(run, tmp_path, command):
    (tmp_path / "input").write_text(TABLE)
    code, _, err = run(*command.split())
    assert (code, (tmp_path / "input").read_text()) == (2, TABLE) and "overwrite" in err


def test_output_may_go_to_a_pipe():
    command = [sys.executable, "-m", "dualbench", "report", "homework", "-o", "/dev/stdout"]
    assert b"</html>" in subprocess.run(command, capture_output=True, check=True).stdout
