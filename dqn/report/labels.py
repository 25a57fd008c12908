"""Names each agent by the settings that set it apart from the others, or as the user asks."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from dqn.common.errors import UserError
from dqn.common.links import is_within
from dqn.report.entries import ALGORITHM, UNSET, Entry, Group, partition, values_of, varies_within
from dqn.report.runs import StoredRun

BASELINE = "baseline"
_MOST_PARTS = 3  # of a label that is given in full


def _varies_freely(entries: list[Entry], key: str) -> bool:
    """Whether the key differs even where all that could have set it agrees."""
    causes = sorted({"experiment", "learner", key.partition(".")[0]} - {key})
    return key != "experiment" and varies_within(
        entries,
        key,
        lambda entry: (key in ALGORITHM or entry.task, *map(entry.get, causes)),
    )


def labels_of(entries: list[Entry], keys: list[str], groups: list[Group]) -> list[str]:
    if len(groups) == 1:
        experiment, *others = values_of(entries, "experiment")
        return ["all runs" if others or experiment in ("null", UNSET) else experiment]
    # Two keys changed together are both named, or the label would credit the wrong one.
    free = {key for key in keys if _varies_freely(entries, key)}
    descriptions = []
    for members, used in groups:
        values = {key: values_of(members, key) for key in keys if key in used or key in free}
        descriptions.append(
            [
                f"{key}={value}"
                for key, (value, *others) in values.items()
                if key in used or not (others or value == UNSET)
            ]
        )
    if max(map(len, descriptions)) > 2:
        # In an ablation, name what each agent changes, not the many things it keeps.
        counts = Counter(part for parts in descriptions for part in parts)
        short = [[p for p in parts if counts[p] <= len(groups) / 2] for parts in descriptions]
        if len(set(map(tuple, short))) == len(groups):
            descriptions = short
    labels = [_abridged(parts, descriptions) or BASELINE for parts in descriptions]
    # A search leaves values such as 0.0012520653814999472.
    rounded = [re.sub(r"\d\.\d{9,}(e-?\d+)?", lambda m: f"{float(m[0]):.4g}", x) for x in labels]
    return rounded if len(set(rounded)) == len(labels) else labels


def _abridged(parts: list[str], everyone: list[list[str]]) -> str:
    """A long description keeps its first part, and those that set it apart from the others."""
    if len(parts) <= _MOST_PARTS:
        return ", ".join(parts)
    kept = {parts[0]}
    rivals = [set(other) for other in everyone if parts[0] in other and set(parts) - set(other)]
    while rivals:
        kept.add(best := min(parts, key=lambda part: sum(part in rival for rival in rivals)))
        rivals = [rival for rival in rivals if best in rival]
    rest = f" +{len(parts) - len(kept)} more" if len(kept) < len(parts) else ""
    return ", ".join(part for part in parts if part in kept) + rest


def relabelled(
    agents: list[tuple[str, list[Entry]]], labels: Sequence[tuple[str, str]]
) -> list[tuple[str, list[Entry]]]:
    """The agents that the user named, in that order, and then the rest.

    A label for a folder can divide an agent, since the same settings may have run other code.
    """
    entries = [entry for _, members in agents for entry in members]
    found = {entry.run: label for label, members in agents for entry in members}
    own: dict[StoredRun, str] = {}
    for which, text in labels:
        chosen = [r for r in found if found[r] == which or is_within(Path(r.name), Path(which))]
        if not chosen:
            known = "; ".join(dict(agents))
            raise UserError(f"--label: {which!r} is no folder of these runs, nor one of: {known}.")
        own |= dict.fromkeys(chosen, text)
    named = partition(entries, lambda entry: own.get(entry.run, found[entry.run]))
    for text, members in named.items():
        if len(different := dict.fromkeys(found[entry.run] for entry in members)) > 1:
            raise UserError(f"{text!r} would label several agents: {'; '.join(different)}.")
    order = dict.fromkeys([*(text for _, text in labels), *named])
    return [(text, named[text]) for text in order if text in named]
