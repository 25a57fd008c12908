"""Lets Hydra read paths as people write them."""

import re

_PATH_OVERRIDE = re.compile(
    r"(\+{0,2}(?:run_dir|init_from|env\.file|data\.source|hydra\.sweep\.dir))=(.+)", re.S
)


def quoted(argument: str, sweeping: bool) -> str:
    """Quote a path, in which Hydra's grammar would trip over `=`, commas and the like."""
    match = _PATH_OVERRIDE.fullmatch(argument)
    if not match or match[2] == "null" or match[2][0] in "'\"" or "${" in match[2]:
        return argument
    if sweeping and "," in match[2] and match[1].endswith(("init_from", "file", "source")):
        return argument
    escaped = re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), match[2])
    return f"{match[1]}='{escaped}'"


def key_of(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]
