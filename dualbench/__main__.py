"""`python -m dualbench`."""

import sys

from dualbench.cli.main import launch

sys.exit(launch())
