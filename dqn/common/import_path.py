"""Where the user's own modules are looked for."""

import sys
from pathlib import Path


def allow_imports_from(folder: Path) -> None:
    # At the end, so that a stray file cannot stand in for an installed package.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
