import gzip

import pytest


@pytest.fixture
def save_file(tmp_path):
    """A function that writes `text` to the file `name`, gzipped if that ends in .gz, and returns its path."""

    def write_file(name, text):
        content = text.encode() if isinstance(text, str) else text
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return tmp_path / name

    return write_file
