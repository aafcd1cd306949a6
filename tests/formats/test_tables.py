import csv

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

from dualbench.errors import DualbenchError
from dualbench.formats.tables import read_table, split_table

CLEAN = "a,b,kind\n1.5,-2,yes\n0.25,1000,no\n3,4,yes\n"
BODY = CLEAN.partition("\n")[2]
VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "blanks": CLEAN.replace(",", "   "),
    "blanks and decimal commas": CLEAN.replace(",", " ").replace(".", ","),
    "bars": CLEAN.replace(",", " | "),
    "spaced": CLEAN.replace(",", " , "),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Survey, 2024\n\n" + CLEAN,
    "padded title": "Survey,,\nExported:,today,\n,,\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "comments": "# notes\n" + CLEAN + "# the end\n",
    "numpy header": "# " + CLEAN,
    "numpy header and blanks": "# " + CLEAN.replace(",", " "),
    "empty rows": CLEAN.replace("\n", "\n,,\n\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": "a,b,kind\n" + BODY.replace("\n", ",\n"),
    "quoted": '"a","b","kind"\n"1,5","−2","yes"\n"0,25","1.000","no"\n"3","4", "yes"\n',
    "thousands": CLEAN.replace("1000", '"1,000"'),
    "row index": ",a,b,kind\n0,1.5,-2,yes\n1,0.25,1000,no\n2,3,4,yes\n",
}


@pytest.mark.parametrize("name", ["t.csv", "t.txt.gz"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_give_the_clean_result(save_file, name, variant):
    table = read_table(save_file(name, VARIANTS[variant]))
    X, y = split_table(table)
    assert (table.names, table.has_header) == (("a", "b", "kind"), True)
    assert X.tolist() == [[1.5, -2], [0.25, 1000], [3, 4]]
    assert y.tolist() == ["yes", "no", "yes"]


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        (BODY, None, 3),
        ("My data\n" + BODY, None, 3),
        ("1,2\n", None, 1),
        ("0,1,2\n1,0,1\n2,1,0\n", None, 3),
        ("red,round\nred,flat\nblue,round\n", None, 3),
        ("colour,shape\n" + "red,flat\nblue,round\n" * 2, ("colour", "shape"), 4),
        ("2023,2024,y\n1.5,2,3\n4,5,6\n", ("2023", "2024", "y"), 2),
        ("0,1,y\n1.5,2,3\n4,5,6\n", ("0", "1", "y"), 2),
        ("unit price\n1.5\n2\n", ("unit price",), 2),
        ('"a\nb",c\n1,"x\n\ny"\n2,z\n', ("a b", "c"), 2),
        ("a,,\n1,2,3\n4,5,6\n", None, 2),
    ],
)
def test_headers(save_file, text, names, rows):
    table = read_table(save_file("t.csv", text))
    assert (table.names if table.has_header else None, len(table.lines)) == (names, rows)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n\n,3\n", r"line 4: the cell in column 1 \('a'\) is empty"),
        ("a,b\n1,2\n2,NaN\n", "line 3.*'b'.*no value"),
        ("a,b\n1,x\n2,NA\n3,y\n", "line 3.*no value"),
        ("a,b\n1,2\n1e999,3\n", "line 3.*not finite"),
        ("a,b\n1,2\n2,3\n3,4O\n", "line 4.*'4O'.*not a number"),
        ("a,b\n1_0,2\n", "'1_0'"),
        ("a,b\n1,5%\n2,7%\n", "line 2.*'5%'"),
        ("a,b\nx,1\ny,2\n", "column is text"),
        ("a;b\n1,234;1\n2,500;2\n", "line 2.*'1,234'.*decimal"),
        ("a;b\n1.234;1\n12;2\n", "line 2.*'1.234'.*decimal"),
        ("a;b\n1,5;1\n2.5;2\n", "decimal"),
        ("a,b,c\n1,2,3\n1,2\n4,5,6\n", "line 3.*2 cells"),
        ("1,2\n1,2,3\n4,5,6\n", "line 1.*2 cells"),
        ("a,b\n1,5,2\n2,5,3\n", "line 1.*2 cells"),
        ("1.5,oops,3\n1,2,3\n4,5,6\n", "line 1.*'oops'"),
        ("1.5,oops\n1,2\n4,5\n", "line 1.*'oops'"),
        (",2,3\n1,2,3\n4,5,6\n", "line 1.*empty"),
        ("x,,\ny,2,3\nx,5,6\n", "line 1"),
        ("a,b\ncm,kg\n1,2\n3,4\n", "line 2"),
        ("0,1,2\n" + "1.5,2.5,1\n" * 5, "line 1.*numbers the columns"),
        ("2023,2024,y\n1.5,2,a\n4,5,b\n", "line 1.*numbers the columns"),
        ("x\n1,5\n2,5\n", "decimal commas"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "line 4.*totals"),
        ("a,b\n1,2\na,b\n3,4\n", "line 3.*header appears again"),
        ('a,b\n1,"x\n2,y\n', "line 2.*never closed"),
        ("a,b\n", "no rows"),
        ("\n \n", "empty"),
        ("1\n2\n", "one column"),
        ("a,b\n1," + "x" * 200_000, "limit"),
        ("a,b\n1,2\n".encode("utf-32"), "UTF-8"),
        ("1 1:2 2:3\n-1 1:nan\n", "line 2.*'1:nan'"),
        ("1 1:2 2:3\n\n-1 1:2 3\n", "line 3.*'3'"),
        ("1 1:2 2:3\n-1 1:2 1:3\n", "line 2.*twice"),
        ("1 1:2 2:3\n1:2 2:3\n", "line 2.*starts with"),
        ("1 1:2 99999999999:3\n", "up to"),
        ("1 1:0,5 2:3\n", "'1:0,5'"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_invalid_table_raises_with_line_and_cause(save_file, text, message):
    with pytest.raises(DualbenchError, match=message):
        split_table(read_table(save_file("t.csv", text)))


def test_columns_are_validated_only_when_used(save_file):
    table = read_table(save_file("t.csv", "id,size,note,Price\nA,1,,+1\nB,2,?,-1\n"))
    assert [table.is_text(k) for k in range(4)] == [True, False, False, False]
    assert table.get_numbers([table.find_column("price"), table.find_column(2)]).tolist() == [[1, 1], [-1, 2]]
    assert (table.get_texts(0).tolist(), table.get_cells(3), table.lines.tolist()) == (
        ["A", "B"],
        ["+1", "-1"],
        [2, 3],
    )
    with pytest.raises(DualbenchError, match="Did you mean 'size'"):
        table.find_column("sise")


@pytest.mark.parametrize("target", ["a", "1", 1, -3])
def test_target_by_name_or_number(save_file, target):
    X, y = split_table(read_table(save_file("t.csv", "a,b,c\n1,2,3\n4,5,6\n")), target)
    assert (X.tolist(), y.tolist()) == ([[2, 3], [5, 6]], [1, 4])


@pytest.mark.parametrize(("first", "name"), [(1, "x1"), (0, "x0")])
def test_libsvm(save_file, first, name):
    table = read_table(
        save_file("t", f"# note\n-1\n+1 {first + 2}:.5\t{first}:-2 # b\n\n2 {first + 1}:1e1 \n")
    )
    X, y = split_table(table)
    assert (X.toarray().tolist(), y.tolist()) == ([[0, 0, 0], [-2, 0, 0.5], [0, 10, 0]], [-1, 1, 2])
    assert (table.names[0], table.lines.tolist(), table.get_cells(3)) == (name, [2, 3, 5], ["-1", "+1", "2"])


def test_public_tables(public_data):
    for entry in csv.DictReader((public_data / "svm/index.csv").read_text().splitlines()):
        path = public_data / "svm" / entry["file"]
        X, y = split_table(read_table(path))
        assert X.shape == (int(entry["rows"]), int(entry["features"]))
        assert not entry["classes"] or len(set(y)) == int(entry["classes"])
        if path.suffix == ".libsvm":
            reference, labels = load_svmlight_file(path)
            assert (reference != X).nnz == 0 and np.array_equal(y, labels)


@pytest.mark.parametrize("separator", [",", ";", " ", "\t"])
def test_row_may_exceed_the_cell_size_limit(save_file, separator):
    X = np.random.default_rng(0).normal(size=(2, 8000))
    text = "".join(separator.join([*map(str, row), "a"]) + "\n" for row in X)
    assert np.array_equal(split_table(read_table(save_file("t.txt", text)))[0], X)


def test_mutated_table_is_parsed_or_rejected(save_file):
    rng, texts, read = np.random.default_rng(0), [*VARIANTS.values(), "1 1:2 3:4\n-1 2:5\n"], 0
    for _ in range(1000):
        text = texts[rng.integers(len(texts))]
        start = rng.integers(len(text))
        text = text[:start] + rng.choice(list('",;:# \t\n\f1e-')) + text[start + rng.choice([0, 1, 30]) :]
        try:
            X, y = split_table(read_table(save_file("t.csv", text)))
        except DualbenchError:
            continue
        assert X.shape[0] == len(y) > 0 and np.isfinite(X.sum())
        read += 1
    assert read > 100
