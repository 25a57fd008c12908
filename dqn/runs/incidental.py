"""The keys of a config that say where and how a run is carried out, and not what it learns."""

import hashlib
import json
from collections.abc import Collection
from typing import Any

from dqn.common.dotted import dotted, with_dotted
from dqn.runs import CHANGEABLE

# A sweep's fingerprints leave these out, so a change here can cost old sweeps their folders.
INCIDENTAL = {*CHANGEABLE, "run_dir", "env.threads", "env.workers", "eval.clip_steps"}
INCIDENTAL |= {"choices.tuning", "if_factored"}  # They follow from the other keys.
INCIDENTAL |= {"env.max_rows"}  # Room that no row takes changes nothing.
INCIDENTAL -= {"total_steps", "deterministic", "stop_at_return"}
# A run stores these as they turned out: as many envs as there can be, and what `auto` chose.
_SETTLED_AT_THE_START = ("num_envs", "precision", "to_survey")


def was_begun_with(
    stored: dict[str, Any], asked: dict[str, Any], swept: Collection[str] = ()
) -> bool:
    """Whether the config `asked` can have given a run's `stored` one, unedited and not extended."""
    settled = {key: stored[key] for key in _SETTLED_AT_THE_START}
    tried = (key for key in ("candidates", "final_obs") if asked["env"].get(key) == "auto")
    settled |= {f"env.{key}": stored["env"].get(key) for key in tried}
    settled |= {key: dotted(stored).get(key) for key in asked.get("to_survey", ())}
    factored: dict[str, Any] = asked.get("if_factored", {})
    begun = (with_dotted(asked, changes | settled) for changes in ({}, factored))
    return any(fingerprint(each, swept) == fingerprint(stored, swept) for each in begun)


def fingerprint(config: dict[str, Any], swept: Collection[str] = ()) -> str:
    """Of all that makes a run what it is. A key that is `swept` counts, however incidental."""
    # A sweep may go on elsewhere, or with more jobs at a time, and still find its runs.
    text = json.dumps(_canonical(config, "", INCIDENTAL - set(swept)), default=str)
    return hashlib.sha256(text.encode()).hexdigest()


def _canonical(value: Any, prefix: str, ignored: set[str]) -> Any:
    if isinstance(value, dict):
        return {
            repr(key): _canonical(value[key], f"{prefix}{key}.", ignored)
            for key in sorted(value, key=repr)
            if f"{prefix}{key}" not in ignored
        }
    if isinstance(value, list | tuple):
        return [_canonical(item, prefix, ignored) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
