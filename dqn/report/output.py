"""Writing a report's files without touching anyone else's."""

import hashlib
from pathlib import Path

from dqn.common.errors import UserError
from dqn.common.links import require_inside

# A line for each file written, with its digest, so that a file edited since is the user's.
MANIFEST = ".dqn-report"
_MANIFEST_TITLE = "# Files written by dqn report"


def write_files(folder: Path, files: dict[str, bytes]) -> None:
    """Replace the report in `folder`. Writes nothing if another's file is in the way."""
    require_inside(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        present = {path.name for path in folder.iterdir()}
        previous = _own_files(folder)
        if taken := sorted((present & {MANIFEST, *files}) - previous.keys()):
            raise UserError(
                f"will not overwrite {', '.join(taken)} in {folder}: not written by dqn report, "
                "or edited since. Choose another --out."
            )
        entries = [_entry(name, content) for name, content in files.items()]
        # Old and new are both listed meanwhile, so an interrupted report can be run again.
        _write_manifest(folder, [*previous.values(), *entries])
        for name, content in files.items():
            (folder / name).write_bytes(content)
        for name in previous.keys() - {MANIFEST, *files}:
            (folder / name).unlink()
        _write_manifest(folder, entries)
    except OSError as error:
        raise UserError(f"cannot write the report to {folder}: {error}") from error


def _entry(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()}  {name}"


def _own_files(folder: Path) -> dict[str, str]:
    """The manifest's line for each file that is still as it was written."""
    plain = {path.name for path in folder.iterdir() if path.is_file() and not path.is_symlink()}
    if MANIFEST not in plain:
        return {}
    title, *lines = (folder / MANIFEST).read_text("utf-8", errors="replace").split("\n")
    if title != _MANIFEST_TITLE:
        return {}
    own = {MANIFEST: ""}
    for line in lines:
        name = line.partition("  ")[2]
        if name in plain and line == _entry(name, (folder / name).read_bytes()):
            own[name] = line
    return own


def _write_manifest(folder: Path, entries: list[str]) -> None:
    (folder / MANIFEST).write_text("\n".join([_MANIFEST_TITLE, *entries, ""]), encoding="utf-8")
