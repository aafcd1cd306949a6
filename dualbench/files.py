"""File name extensions, reading and atomic writing, with errors that name the file."""

import errno
import gzip
import os
import shutil
import zipfile
import zlib
from contextlib import suppress
from functools import partial
from pathlib import Path

from dualbench.errors import DualbenchError, SourceLocation

MAX_BYTES = 2**31


def get_suffix(path: str | Path) -> str:
    """Return the lowercase extension of `path`, ignoring .gz: `.mps` for `AFIRO.MPS.gz`."""
    return Path(str(path).lower().removesuffix(".gz")).suffix


def is_solver_file(path: str | Path) -> bool:
    return get_suffix(path) in (".mps", ".qps", ".lp")


def read_bytes(path: str | Path, max_bytes: int = MAX_BYTES) -> bytes:
    """Return the content of `path`, decompressed if its name ends in .gz."""
    location = SourceLocation(str(path))
    try:
        with (gzip.open if str(path).lower().endswith(".gz") else open)(path, "rb") as stream:
            chunks, size = [], 0
            while size <= max_bytes and (chunk := stream.read(2**24)):
                chunks.append(chunk)
                size += len(chunk)
    except (OSError, EOFError, zlib.error) as error:
        cause = f"cannot read the file: {getattr(error, 'strerror', None) or error}"
        raise DualbenchError(cause, "Check its name and content.", location) from None
    if size > max_bytes:
        cause = f"the file exceeds the limit of {max_bytes:,} bytes"
        raise DualbenchError(cause, "Use a smaller file.", location)
    return b"".join(chunks)


def get_unpacked_size(archive: zipfile.ZipFile) -> int:
    return sum(member.file_size for member in archive.infolist())


def read_text(path: str | Path, max_bytes: int = MAX_BYTES) -> str:
    """Return the content of `path` as UTF-8 text, without a byte order mark and with LF line endings."""
    content = read_bytes(path, max_bytes)
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        location = SourceLocation(str(path), content.count(b"\n", 0, error.start) + 1)
        raise DualbenchError("the file is not UTF-8 text", "Save it again as UTF-8.", location) from None
    return normalize_newlines(text)


def normalize_newlines(text: str) -> str:
    """Python's csv module ends lines with CR CR LF on Windows unless the file is opened with newline=""."""
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def write_atomically(path: str | Path, content: str | bytes) -> None:
    """Replace `path` atomically, so that a failure leaves the old file intact. Permissions are preserved."""
    content = content.encode() if isinstance(content, str) else content
    try:
        # Renaming would replace a device such as /dev/null, or a pipe.
        if os.path.exists(path) and not os.path.isfile(path):
            Path(path).write_bytes(content)
        else:
            _replace_file(Path(path).resolve(), content)
    except OSError as error:
        cause = f"cannot write the file: {error.strerror}"
        remedy = "Choose a writable file in a directory that exists and has free space."
        raise DualbenchError(cause, remedy, SourceLocation(str(path))) from None


def _replace_file(target: Path, content: bytes) -> None:
    previous = target.stat() if target.exists() else None
    if previous and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    # The temporary file is never more readable than the one it replaces.
    mode = 0o600 if previous else 0o666
    temporary_path = target.with_name(f".dualbench-{os.urandom(8).hex()}.part")
    try:
        with open(temporary_path, "xb", opener=partial(os.open, mode=mode)) as stream:
            stream.write(content)
        if previous:
            if hasattr(os, "chown"):
                for owner, group in ((-1, previous.st_gid), (previous.st_uid, -1)):
                    with suppress(OSError):
                        os.chown(temporary_path, owner, group)
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
