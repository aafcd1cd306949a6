"""Separators inside cells, ambiguous headers, empty rows, encodings, workbooks and ARFF."""

import io

import openpyxl
import pytest

from dualbench.errors import DualbenchError
from dualbench.formats.arrays import read_single_array
from dualbench.formats.tables import read_table, split_table

ARFF = """\
% Bolts
@RELATION bolts

@attribute\t'shaft length'\tinteger
@attribute grade {1, 2}
@attribute made date "yyyy-MM-dd"
@attribute size {small, 'très grand'}
@data
10.5,1,2020-01-01,small
% The second batch
40, 2, '2020-01-02', 'très grand'
{0 7, 2 2020-01-03}
"""


def get_rows(table):
    return [list(row) for row in zip(*map(table.get_cells, range(len(table.names))), strict=True)]


def make_workbook(*sheets):
    workbook, stream = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = workbook.create_sheet()
        for row in rows:
            sheet.append(row)
    workbook.save(stream)
    return stream.getvalue()


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize(
    ("separator", "cells"),
    [
        (",", ['"tea;milk"', '"tea;jam"']),
        (",", ["tea;milk", "tea;jam"]),
        (",", ['"a\tb"', '"c|d"']),
        (",", ["Action|Drama", "Comedy|Drama|War"]),
        (";", ["Smith, John", "Doe, Jane"]),
        (";", ["a,b,c", "d,e,f"]),
        ("|", ["a;b", "c;d"]),
        ("\t", ["a,b|c", "d,e|f"]),
        (" ", ["Action|Drama", "Comedy|War"]),
    ],
)
def test_other_separators_inside_cells_are_text(save_file, separator, cells, has_header):
    rows = [[str(20 + index), cells[index % 2], "ab"[index % 2]] for index in range(6)]
    text = "".join(separator.join(row) + "\n" for row in [["age", "likes", "kind"]] * has_header + rows)
    assert get_rows(read_table(save_file("t.csv", text))) == [
        [cell.strip('"') for cell in row] for row in rows
    ]


def test_header_decides_between_separators_that_both_give_numbers(save_file):
    assert get_rows(read_table(save_file("t.csv", "a,codes,y\n20,1;2,5\n21,3;4,6\n")))[0] == [
        "20",
        "1;2",
        "5",
    ]
    assert get_rows(read_table(save_file("t.csv", "a;y\n20,1;2,5\n21,3;4,6\n")))[0] == ["20,1", "2,5"]
    assert get_rows(read_table(save_file("t.csv", "Size, kind\n\n1,5;a\n2,5;b\n3,5;a\n")))[0] == ["1,5", "a"]
    with pytest.raises(DualbenchError, match="or one column"):
        read_table(save_file("t.csv", "genre\nAction|Drama\nComedy|War\nAction|War\n"))
    with pytest.raises(DualbenchError, match="separator is ambiguous"):
        read_table(save_file("t.csv", "a|b,c\na|d,c\ne|b,f\n"))


@pytest.mark.parametrize(
    "text",
    [
        "400,500,label\n" + "0.1,0.2,a\n0.3,0.1,b\n" * 2,
        "400,500,label\n0.1,0.2,a\n0.3,0.1,b\n0.2,0.2,c\n",
        "400,450,500\n" + "0.1,0.2,1\n0.3,0.1,0\n" * 2,
        "400,500,1\n" + "0.1,0.2,1\n0.3,0.1,0\n" * 2,
        "sunny,hot,no\nrain,cool,yes\nrain,cool,yes\ncloud,cool,yes\n",
        "0,1,2\n" + "6,3,1\n7,0,0\n" * 2,
        "632.8,1064\n" + "0.1,0.2\n0.3,0.1\n" * 4,
        "red,small\ngreen,big\nblue,tiny\n",
        "sex,smoker,risk\n" + "f,smoker,high\nm,never,low\n" * 20,
    ],
)
def test_ambiguous_first_row_needs_the_header_option(save_file, text):
    path, first_row = save_file("t.csv", text), text.partition("\n")[0].split(",")
    with pytest.raises(DualbenchError, match="(?s)line 1.*--header.*--no-header"):
        read_table(path)
    assert list(read_table(path, header=True).names) == first_row
    assert get_rows(read_table(path, header=False))[0] == first_row


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("x\n1\n\n3\n", 3),
        ("x\n\n2\n3\n", 2),
        ("1\n \n3\n", 2),
        ('x\n1\n2\n""\n', 4),
        ("1,2\n,\n3,4\n", 2),
        (",\n1,2\n3,4\n", 1),
        ('a;b\n1;2\n"";""\n3;4\n', 3),
        ("a\tb\n\t\n3\t4\n", 2),
    ],
)
def test_empty_row_in_an_array_is_an_error(save_file, text, line):
    with pytest.raises(DualbenchError, match=f"line {line}: every cell of this row is empty"):
        read_single_array(save_file("t.csv", text))


@pytest.mark.parametrize("text", ["\nx\n1\n2\n\n\n", "x\r\r\n1\r\r\n2\r\r\n", "x,\n1,\n2,\n,\n,\n"])
def test_padding_around_a_single_column_is_not_a_row(save_file, text):
    assert read_single_array(save_file("t.csv", text)).tolist() == [[1], [2]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("word", ["niño", "Ä", "µ°€", "m²", "“a”", "ÉCOLE", "a–b"])
def test_encodings(save_file, encoding, word):
    table = read_table(save_file("t.csv", f"size;{word}\r\n1,5;{word}\r\n2;b\r\n".encode(encoding)))
    assert (table.names, table.get_cells(1)) == (("size", word), [word, "b"])


def test_workbook_follows_the_rules_of_csv(save_file):
    rows = [[None, "Trial"], [], [None, "a", "b", "kind"], [None, 1.234, "1,5", "x;\ny"], [None, 2, 3, "z"]]
    table = read_table(save_file("t.xlsx", make_workbook(rows)))
    X, y = split_table(table)
    assert (table.names, table.lines.tolist()) == (("a", "b", "kind"), [4, 5])
    assert (X.tolist(), y.tolist()) == ([[1.234, 1.5], [2, 3]], ["x;\ny", "z"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (make_workbook([["a", "b"], [1, 2], ["#DIV/0!", 3]]), "line 3.*'a'"),
        (make_workbook([["a"], [1], [None], [3]]), "line 3.*empty"),
        (make_workbook([[1, 2]], [[3, 4]]), "2 sheets"),
        (make_workbook(), "empty"),
        (make_workbook([[1, 2]])[:-30], "cannot read the file as an .xlsx"),
        (ARFF.replace("10.5,", "?,"), "line 9.*'shaft length'.*no value"),
        (ARFF.replace(",small", ",small,1"), "line 9.*not valid ARFF"),
        (ARFF.replace(",small", ",tiny"), "line 9.*not valid ARFF"),
        (ARFF.partition("10.5")[0], "no rows"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_errors_in_workbooks_and_arff_have_a_location(save_file, content, message):
    with pytest.raises(DualbenchError, match=message):
        read_table(save_file("t", content)).get_numbers([0])


def test_arff(save_file):
    table = read_table(save_file("t.arff.gz", ARFF))
    assert (table.names, table.lines.tolist()) == (("shaft length", "grade", "made", "size"), [9, 11, 12])
    assert table.get_numbers([0]).tolist() == [[10.5], [40], [7]] and table.nominal_columns == {1, 2, 3}
    assert table.get_labels(3).tolist() == ["small", "très grand", "small"]
