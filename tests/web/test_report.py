"""The report is one offline page that a real browser lays out within a phone's width."""

import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

import dualbench as db
from dualbench.cli.main import main

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
# Runs in a page around the report, which allows no script of its own.
PROBE = """<iframe id="f" style="width:360px;height:700px" src="report.html"></iframe><script>
f.onload = () => {
  const page = f.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  document.title = [
    page.documentElement.scrollWidth <= page.documentElement.clientWidth,
    all(".math svg").length > 20 && all(".math svg").every(svg => svg.getBBox().width > 0),
    all("img").length > 0 && all("img").every(image => image.naturalWidth > 0),
  ].join();
}</script>"""


def test_report_has_every_part_and_no_external_resource():
    html = db.report(db.load("xor")).html
    for part in ("Lagrangian", "Solution", "Complementarity", "D(x) = x₁x₂", "<img"):
        assert part in html
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="([^"]*)', html))
    assert set(re.findall(r'<use href="#([^"]*)', html)) <= set(re.findall(r'<symbol id="([^"]*)', html))
    for svg in re.findall("<svg.*?</svg>", html):
        ElementTree.fromstring(svg)


def test_report_without_data_has_only_the_derivation(tmp_path):
    (tmp_path / "p.qp").write_text(
        "# <script>alert(1)</script> & co\ngiven a[n]\nvariables x[n]\nminimize norm(x - a)^2"
    )
    assert main(["report", str(tmp_path / "p.qp"), "-o", str(tmp_path / "p.html")]) == 0
    html = (tmp_path / "p.html").read_text(encoding="utf-8")
    assert "Stationarity" in html and "Solution" not in html
    assert "<script" not in html and "&lt;script&gt;" in html


def test_invalid_data_leave_the_existing_file_unchanged(tmp_path):
    (tmp_path / "p.html").write_text("old")
    assert main(["report", "svc", "--set", "C=-1", "-o", str(tmp_path / "p.html")]) == 2
    assert (tmp_path / "p.html").read_text() == "old"


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium or Chrome")
def test_report_fits_a_360_pixel_viewport(tmp_path):
    db.report(db.load("svr")).save(tmp_path / "report.html")
    (tmp_path / "probe.html").write_text(PROBE)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update allow-file-access-from-files dump-dom virtual-time-budget=5000"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [BROWSER, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    process = subprocess.run([*command, (tmp_path / "probe.html").as_uri()], capture_output=True, timeout=120)
    assert b"<title>true,true,true</title>" in process.stdout
