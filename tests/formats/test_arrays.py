from fractions import Fraction

import numpy as np
import pytest
from scipy import io, sparse

from dualbench.errors import DualbenchError
from dualbench.formats.arrays import read_arrays, read_single_array


def test_json(save_file):
    arrays = read_arrays(
        save_file("d.JSON.gz", '{"X": [[1, 2.5]], "C": 3, "a": ["1/8", 0.1], "n": 9007199254740993}')
    )
    assert (arrays["X"].tolist(), arrays["X"].dtype, arrays["C"].shape) == ([[1, 2.5]], float, ())
    assert arrays["a"].tolist() == [Fraction(1, 8), Fraction(1, 10)]
    assert arrays["n"].item() == 2**53 + 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"X": [[1, 2], [3]]}', r"X\[2\] has length 1, but X\[1\] has length 2"),
        ('{"X": [[1, 2], 3]}', r"X\[2\] is not a list"),
        ('{"X": [1, [2]]}', r"X\[2\] is \[2\]"),
        ('{"X": [[1, null]]}', r"X\[1, 2\] is null"),
        ('{"C": true}', "C is true"),
        ('{"C": "1/0"}', "not a number"),
        ('{"C": "1e999999999"}', "not a number"),
        ('{"C": 1, "C": 2}', "twice"),
        ('{\n"C": 1,\n}', "line 2: .*trailing comma"),
        ("[1, 2]", "without a name"),
        ("[" * 100_000, "deeply"),
        ('{"X": ' + "[" * 99 + "]" * 99 + "}", "limit"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_json_raises_with_cause(save_file, text, message):
    with pytest.raises(DualbenchError, match=message):
        read_arrays(save_file("d.json", text))


def test_binary_files(tmp_path):
    np.savez(tmp_path / "d.npz", X=np.eye(2, dtype=np.uint8), C=2)
    io.savemat(tmp_path / "d.mat", {"X": sparse.eye(2, format="csc"), "C": 2})
    npz, mat = read_arrays(tmp_path / "d.npz"), read_arrays(tmp_path / "d.mat")
    assert (-npz["X"]).tolist() == (-mat["X"]).toarray().tolist() == [[-1, 0], [0, -1]]
    assert (npz["C"].tolist(), mat["C"].tolist()) == (2, [[2]])
    with pytest.raises(DualbenchError, match="2 arrays"):
        read_single_array(tmp_path / "d.npz")


def test_single_values(tmp_path, save_file):
    matrix = np.array([[1.0, 2], [3, 4]])
    np.save(tmp_path / "v.npy", matrix)
    io.savemat(tmp_path / "v.mat", {"M": matrix})
    sparse.save_npz(tmp_path / "v.npz", sparse.csr_matrix(matrix))
    texts = [save_file("v.json", "[[1, 2], [3, 4]]"), save_file("v.txt", "1 2\n3 4\n")]
    for path in [tmp_path / "v.npy", tmp_path / "v.mat", *texts]:
        assert np.array_equal(read_single_array(path), matrix)
    assert np.array_equal(read_single_array(tmp_path / "v.npz").toarray(), matrix)


def test_objects_text_and_corrupt_files_are_rejected(tmp_path, save_file):
    np.savez(tmp_path / "objects.npz", X=np.array([{}]))
    np.savez(tmp_path / "complex.npz", X=[1j])
    io.savemat(tmp_path / "text.mat", {"X": "hello"})
    for name, message in [
        ("objects.npz", "never loaded"),
        ("complex.npz", "X is not"),
        ("text.mat", "X is not"),
    ]:
        with pytest.raises(DualbenchError, match=message):
            read_arrays(tmp_path / name)
    for name in ("d.npz", "d.mat", "d.npy"):
        with pytest.raises(DualbenchError, match="cannot read"):
            read_single_array(save_file(name, "not binary"))
