"""Argument checks for constructors, so that Python callers and configs get the same errors."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import ConfigDict, Field, ValidationError, validate_call

from dqn.common.errors import suggestion

Count = Annotated[int, Field(ge=1, le=10**15)]
CountOrZero = Annotated[int, Field(ge=0, le=10**15)]
Width = Annotated[int, Field(ge=1, le=65_536)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]

Function = TypeVar("Function", bound=Callable[..., Any])

_KINDS = {
    "int_parsing": "a whole number",
    "float_parsing": "a number",
    "bool_parsing": "true or false",
}


def checked(function: Function) -> Function:
    """Check and convert arguments by their annotations: `1e6` becomes an int, NaN is refused."""
    rules = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False, defer_build=True)
    return validate_call(config=rules)(function)


def explain(error: ValidationError, prefix: str = "", known: tuple[str, ...] = ()) -> str:
    """One sentence on the first thing that is wrong, with its key as the user would type it."""
    first, *others = error.errors()
    # For a number that may also be "auto", each of the two has an error, which ends in its name.
    words = [
        other["ctx"]["expected"]
        for other in others
        if other["type"] == "literal_error" and other["loc"][:-1] == first["loc"][:-1] != ()
        if str(other["loc"][-1]).startswith("literal[")
    ]
    parts = map(str, (prefix, *first["loc"][: -1 if words else None]))
    key = ".".join(part for part in parts if part and not part.startswith("constrained-"))
    if first["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"unknown key {key!r}.{suggestion(key, known)}"
    if first["type"].startswith("missing"):
        return f"{key} needs a value."
    reason = first["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    if words and first["type"] in _KINDS:
        reason = f"it must be {words[0]}, or {_KINDS[first['type']]}"
    return f"{key}={first['input']!r} is impossible: {reason.rstrip('.')}."
