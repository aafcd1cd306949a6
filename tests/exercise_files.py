"""The files in tests/exercises: primals, each with duals, claims and their expected verdicts.

`=== TITLE` starts a primal, or names a built-in. `--- VERDICT: why` starts a dual, or claims, one per line.
"""

import re
from pathlib import Path

import dualbench as db


def load_exercises():
    """Yield the name, primal, dual or claim, and expected verdict of each exercise."""
    for path in sorted((Path(__file__).parent / "exercises").glob("*.txt")):
        for section in re.split(r"^=== ", path.read_text(), flags=re.MULTILINE)[1:]:
            header, *answers = re.split(r"^--- ", section, flags=re.MULTILINE)
            title, _, text = header.partition("\n")
            primal = db.parse(text) if text else db.load(title)
            for number, answer in enumerate(answers, 1):
                label, _, text = answer.strip().partition("\n")
                for line, candidate in enumerate([text] if "variables" in text else text.splitlines(), 1):
                    yield f"{title} {number}.{line}", primal, candidate, label.partition(":")[0]
