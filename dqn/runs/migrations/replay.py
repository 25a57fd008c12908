"""What format 2 stored of the replay, and of the state of acting."""

import math
from typing import Any

State = dict[str, Any]


def config_from_2(config: State) -> State:
    return config | {"returns": {"_target_": "dqn.returns.NStep"}}


def checkpoint_from_2(state: State) -> State:
    """It also serves the file of a rank, which holds nothing but its loop."""
    loop, learner = state["loop"], state["loop"]["learner"]
    memory = learner.pop("recurrence", {})
    if "history" in loop:
        frames = loop.pop("history")
        loop["acting"] = {
            "frames": frames,
            "memory": memory.get("state"),
            "told": memory.get("told"),
        }
    sampler, reader = learner.get("sampler", {}), learner.get("reader", {})
    if "data" in loop and "acting" in loop:  # demonstrations
        learner["logged_sampler"], learner["logged_reader"] = _under("logged.", sampler), {}
        sampler, reader = _under("own.", sampler), _under("reader.", reader)
    learner["sampler"] = sampler
    learner["reader"] = _hindsight(reader) if "records" in reader else reader
    # With a memory, the sampler has a ring too, which numbers the sequences.
    for ring in (learner["ring"], sampler.get("_extra_state", {}) if memory else {}):
        if rows := ring.get("rows"):
            rows["discount"] = (~rows.pop("terminal")).float()
            if "passed" in rows:
                rows["discount"][rows.pop("passed")] *= -1
            rows.pop("first", None)
    if "outputs" in learner:  # PQN's
        rows = learner["ring"]["rows"]
        rows["outputs"] = learner.pop("outputs").flatten(0, 1)[: len(rows["last"])]
    return state


def _under(prefix: str, state: State) -> State:
    return {key.removeprefix(prefix): x for key, x in state.items() if key.startswith(prefix)}


def _hindsight(own: State) -> State:
    """It now also keeps the lowest rewards at which episodes ended, and knows none yet."""
    records = own.pop("records")
    own |= {"endings.records": records}
    own |= {"endings.lowest": records.new_full((records.shape[1], 31), math.inf)}
    return {f"transforms.0.{key}": value for key, value in own.items()}
