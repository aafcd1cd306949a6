"""Command lines, timing and Markdown tables for the benchmark scripts."""

import argparse
import csv
import os
import time
from fnmatch import fnmatch
from math import inf
from typing import Any, NamedTuple


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    result: Any


def make_parser(description):
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)


def matches_any(name, patterns):
    return any(fnmatch(name, pattern) for pattern in patterns)


def read_optimal_values(directory, patterns):
    """Return the value or status in `directory`/optimal.csv of each problem that matches `patterns`."""
    if not (path := directory / "optimal.csv").is_file():
        raise SystemExit(f"{directory} has no optimal.csv")
    rows = csv.DictReader(path.read_text().splitlines())
    return {row["name"]: row["optimal"] for row in rows if matches_any(row["name"], patterns)}


def get_cpu_seconds():
    """Return the CPU time of this process and of its terminated children."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def time_call(function, *arguments, max_calls=1, max_seconds=inf):
    """Return the fastest call of `function`, repeated until `max_calls` or `max_seconds` is reached."""
    best, call_count, total_seconds = Timing(inf, inf, None), 0, 0.0
    while call_count < max_calls and total_seconds < max_seconds:
        cpu_start, start = get_cpu_seconds(), time.perf_counter()
        result = function(*arguments)
        seconds = time.perf_counter() - start
        if seconds < best.seconds:
            best = Timing(seconds, get_cpu_seconds() - cpu_start, result)
        call_count, total_seconds = call_count + 1, total_seconds + seconds
    return best


class Table:
    """A Markdown table that is printed row by row. Each column is a title, or "title:format spec"."""

    def __init__(self, *columns):
        titles, _, self._formats = zip(*(column.partition(":") for column in columns), strict=True)
        print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")

    def print_row(self, *values):
        """Print `values`. None and missing trailing values are empty cells."""
        values += (None,) * (len(self._formats) - len(values))
        pairs = zip(values, self._formats, strict=True)
        cells = ("" if value is None else format(value, spec) for value, spec in pairs)
        print(f"| {' | '.join(cells)} |", flush=True)
