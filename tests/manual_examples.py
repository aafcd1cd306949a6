"""Run the examples of a manual page: files with a title, console transcripts and Python blocks."""

import re
import shlex
from pathlib import Path

from dualbench.cli.main import main

BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
NEGATIVE_ANSWERS = ("different", "undecided", "Not a KKT point", "infeasible", "unbounded", "inaccurate")


def collapse_whitespace(text):
    return " ".join(text.split())


def infer_exit_code(shown_lines):
    """Return 2 if the transcript shows an error, 1 if it shows a negative answer, and 0 otherwise."""
    if any("error" in line for line in shown_lines):
        return 2
    return int(any(line.startswith(NEGATIVE_ANSWERS) for line in shown_lines))


def run_transcript(transcript, capsys, compare_output):
    for command in re.split(r"^\$ ", transcript.replace("\\\n", " "), flags=re.MULTILINE)[1:]:
        command_line, *shown_lines = command.splitlines()
        command_line, _, output_path = command_line.partition(" > ")
        program, *arguments = shlex.split(command_line, comments=True)
        assert program == "dualbench"
        exit_code, (stdout, stderr) = main(arguments), capsys.readouterr()
        assert exit_code == infer_exit_code(shown_lines), (command_line, stdout, stderr)
        if output_path:
            Path(output_path.strip()).write_text(stdout, encoding="utf-8")
        if compare_output:
            for fragment in (fragment for line in shown_lines for fragment in line.split("...")):
                assert collapse_whitespace(fragment) in collapse_whitespace(stdout + stderr), command_line


def run_page(page, capsys, compare_output=True):
    """Run the examples of `page` in the current directory. Exit codes and assertions are always checked."""
    namespace = {}
    for language, title, body in BLOCK.findall(page.read_text(encoding="utf-8")):
        if title:
            Path(title).write_text(body, encoding="utf-8")
        elif language == "console":
            capsys.readouterr()
            run_transcript(body, capsys, compare_output)
        elif language == "python":
            exec(compile(body, page.name, "exec"), namespace)
