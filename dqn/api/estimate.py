"""`dqn.estimate`: how good a policy is, judged from logged data."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dqn.api.policies.policy import Policy
from dqn.api.run import Run
from dqn.api.stored import open_with, policy_of
from dqn.common.checks import Count, CountOrZero, Fraction, checked
from dqn.common.errors import UserError
from dqn.common.import_path import keeping_import_path
from dqn.config.building.instantiate import call, factory
from dqn.config.combinations import ESTIMATE, refuse_for
from dqn.data import DataSet
from dqn.data.holdout import Holdout, Split
from dqn.runs.folder import RunFolder
from dqn.training import estimation
from dqn.training.device import using_device
from dqn.training.estimation import Estimate
from dqn.training.estimation.limits import NoEstimate, beyond_any_log
from dqn.training.estimation.procedure import UPDATES, obstacle
from dqn.training.estimation.transitions import Transitions


def estimate(
    source: Policy | Run | str | os.PathLike[str],
    data: Any,
    *,
    gamma: float | None = None,
    best: bool = False,
    seed: int = 0,
    updates: int = UPDATES,
    endless: bool = False,
    trust: bool = False,
    **parts: Any,
) -> Estimate:
    """Estimate a policy's discounted return from logged data.

    Args:
        source: A `Run`, a run folder, or a policy. Episodes of the data that it has learnt
            from, or that its weights were chosen on, do not judge it.
        data: A file, a Minari id or a DataFrame; or the keys of the config's `data` node as a
            dict, such as `{"source": "log.csv", "columns": {"reward": "profit"}}`. Keys that
            are left out are those of the run's own data, if it had any.
        gamma: The discount. By default, that of the run. A policy needs it given.
        best: Of a run, the policy that did best in evaluation, rather than the latest.
        seed: Of the fit. The same seed gives the same estimate.
        updates: Of the fit. Large data, or images, may need more.
        endless: No episode of the data really ended, however soon it stops. Only data with
            no terminated row needs this.
        trust: Let a run from somebody else import the code that it names.
        **parts: Of a run, the parts that its folder cannot name, as for `dqn.load`.

    Returns:
        The estimate, with its `start_value`, an interval from `low` to `high`, and `warnings`.

    Raises:
        UserError: The data cannot show the policy's value.
    """
    keys = dict(data) if isinstance(data, Mapping) and "source" in data else {"source": data}
    if isinstance(source, Policy):
        if best or parts:
            raise UserError(f"{next(iter(parts), 'best')} goes with a run, not with a policy.")
        if gamma is None:
            raise UserError("a policy does not know its discount. Pass gamma, or the run itself.")
        policy, stored, learnt = source, {}, None
    else:
        folder = RunFolder(Path(source))
        with keeping_import_path():
            own = source._settings if isinstance(source, Run) and not parts else None
            settings = own if own and not callable(own) else open_with(folder, trust, parts)
            policy = policy_of(settings, folder.load_policy(best), folder.policy(best))
        gamma = settings.final_gamma if gamma is None else gamma
        node = settings.data or {}
        learnt = _learnt_whole(folder) if node and policy.holdout is None else None
        stored = {key: node[key] for key in node if key not in ("_target_", "source")}
    refuse_for(ESTIMATE, policy.spaces)
    if reason := beyond_any_log(policy.spaces, bool(policy.q_function.state_size)):
        raise NoEstimate(reason)
    gamma, seed, updates = call(_numbers, "", gamma=gamma, seed=seed, updates=updates)
    where = keys.pop("source")
    if DataSet(where).is_minari:  # Minari takes none of a table's keys.
        stored = {key: stored[key] for key in stored.keys() & {"unfinished"}}
    columns = (stored.get("columns") or {}) | (keys.get("columns") or {})
    keys = stored | keys | {"columns": columns}
    make = factory({"_target_": "dqn.data.DataSet", **keys}, "data")
    log = call(make, "data", source=where).load(policy.spaces)
    holdout = Holdout.of(log) if learnt and learnt == log.fingerprint else policy.holdout
    split = holdout.split(log) if holdout else Split.unseen(log)
    if reason := obstacle(log, split, gamma, endless):
        raise NoEstimate(reason)
    with using_device(policy.device, deterministic=False):
        steps = Transitions(log, split, gamma, policy.device)
        return estimation.estimate(policy.q_function, steps, seed, updates)


def _learnt_whole(folder: RunFolder) -> str | None:
    """The fingerprint of the data of a run whose policy does not tell it, as before format 3."""
    owner = folder if folder.checkpoint.exists() else folder.group or folder
    if not owner.checkpoint.exists():
        return None
    return owner.load_checkpoint()["loop"].get("data", {}).get("fingerprint")


@checked
def _numbers(gamma: Fraction, seed: CountOrZero, updates: Count) -> tuple[float, int, int]:
    return gamma, seed, updates
