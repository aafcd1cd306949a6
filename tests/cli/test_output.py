"""Closed pipes, full disks, file permissions and colliding output paths."""

import os
import subprocess
import sys

import pytest

from dualbench.cli.main import main
from dualbench.files import write_atomically

NOT_OPTIMAL = ["verify", "homework", "--at", "x1=100", "x2=100"]
needs_full_device = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")


def run_process(arguments, **streams):
    return subprocess.run([sys.executable, "-m", "dualbench", *arguments], check=False, **streams)


def test_closed_pipe_keeps_the_exit_code():
    read_end, write_end = os.pipe()
    os.close(read_end)
    process = run_process(NOT_OPTIMAL, stdout=write_end, stderr=subprocess.PIPE)
    os.close(write_end)
    assert (process.returncode, process.stderr) == (1, b"")


@needs_full_device
@pytest.mark.parametrize("arguments", [["list"], ["--help"]])
def test_full_disk_on_stdout_is_an_error(arguments):
    with open("/dev/full", "w") as device:
        process = run_process(arguments, stdout=device, stderr=subprocess.PIPE, text=True)
    assert process.returncode == 2
    assert process.stderr.startswith("error: cannot write to standard output: No space left")
    assert len(process.stderr.splitlines()) == 2


@needs_full_device
def test_full_disk_on_stderr_keeps_the_exit_code():
    with open("/dev/full", "w") as device:
        assert run_process(["derive", "missing.qp"], stderr=device).returncode == 2


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_replaced_file_keeps_its_mode(tmp_path, mode):
    path = tmp_path / ("m" * 250)
    write_atomically(path, "old")
    path.chmod(mode)
    write_atomically(path, "new")
    assert (path.read_text(), path.stat().st_mode & 0o777, os.listdir(tmp_path)) == ("new", mode, [path.name])


@pytest.mark.parametrize("plot_path", ["out.png", "./out.png", "link.png"])
def test_model_and_plot_need_different_files(tmp_path, monkeypatch, capsys, plot_path):
    monkeypatch.chdir(tmp_path)
    os.symlink("out.png", "link.png")
    assert main(["tune", "table.csv", "-o", "out.png", "--plot", plot_path]) == 2
    assert "same file" in capsys.readouterr().err
