"""Reading of MPS, QPS and LP files."""

from dataclasses import replace
from pathlib import Path

from dualbench.errors import DualbenchError, SourceLocation
from dualbench.files import get_suffix, is_solver_file, read_bytes
from dualbench.formats.decoding import decode_lines
from dualbench.formats.solver_files.lp_parser import parse_lp
from dualbench.formats.solver_files.model import MatrixModel
from dualbench.formats.solver_files.mps_parser import parse_mps

MAX_BYTES = 2**29


def read_model(path: str | Path) -> MatrixModel:
    """Return the model in a .mps, .qps or .lp file, whose name may be in any letter case and end in .gz."""
    location = SourceLocation(str(path))
    if not is_solver_file(path):
        raise DualbenchError("the file extension is not supported", "Use a .mps, .qps or .lp file.", location)
    lines = decode_lines(read_bytes(path, MAX_BYTES), location, "Save it again as UTF-8.")
    model = (parse_lp if get_suffix(path) == ".lp" else parse_mps)(lines, str(path))
    return replace(model, name=model.name or Path(path).name.partition(".")[0])
