"""`dqn.check`. Each check trains a miniature of the run, and raises `FaultyPart` at a fault."""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import keystr, tree_leaves_with_path

from dqn.api.checking.miniature import ENVS, TICKS, Miniature, blank_steps, train_until
from dqn.api.checking.probes import require_no_gradient_in_targets, watch_draws
from dqn.api.running.assembly import own_callbacks
from dqn.common.errors import FaultyPart
from dqn.common.import_path import keeping_import_path
from dqn.config.building.logged import envs_and_log
from dqn.config.building.parts import build_env, has_env
from dqn.config.composing.keywords import settings_for_its_env
from dqn.config.settings import Settings
from dqn.envs import Envs, Step
from dqn.envs.batch import Purpose
from dqn.networks.population import CannotBatch
from dqn.training.console import say
from dqn.training.graphs.parts import GraphParts
from dqn.training.loop import Loop

_UPDATES = 32
_SAVED_AFTER = 13  # updates: a prime, so that a part's own cycle is seldom whole just then
_WEIGHTS, _DRAWS = "network.", "generators.cpu"

Outcome = dict[str, Tensor]


def check(
    env: Any = None,
    *,
    overrides: Sequence[str] = (),
    config_dir: str | Path | None = None,
    **settings: Any,
) -> None:
    """Try your own parts in a few dozen updates, as in `dqn.check(head=Mine)`. No file is written.

    It checks shapes, that no gradient flows through the targets, that a seed among three learns
    the same whatever the others see, that graphs give the eager result, and that a resume is
    exact. It runs on the CPU, with a small replay and small batches. Callbacks are built, but not
    called.

    Args:
        env: As for `dqn.train`. It is played at random for about 200 steps.
        overrides: As for `dqn.train`.
        config_dir: As for `dqn.train`.
        **settings: As for `dqn.train`.

    Raises:
        UserError: A part is faulty, or a setting is impossible. A part's own errors pass through.
    """
    keywords = settings if env is None else {"env": env, **settings}
    with (
        keeping_import_path(),
        settings_for_its_env(keywords, overrides, config_dir) as checked,
        torch.random.fork_rng(devices=[]),
        contextlib.ExitStack() as stack,
    ):
        own_callbacks(checked)
        miniature, steps = _recorded(checked, stack)
        whole = _resumes(miniature, [steps])
        _graphs_agree(miniature, steps, whole)
        require_no_gradient_in_targets(miniature.loop([steps]))
        try:
            _seeds_keep_apart(miniature, steps)
        except CannotBatch as reason:
            say(f"Several seeds would run one after another, because {reason}.")


def _recorded(settings: Settings, stack: contextlib.ExitStack) -> tuple[Miniature, list[Step]]:
    """The run in miniature, and the steps of random play that it is to be shown."""
    spec, rng = build_env(settings), np.random.default_rng(settings.seed)
    settings = settings.suited(spec.is_factored)
    count = 1 if not has_env(settings) else spec.fixed_count or ENVS
    envs, log = envs_and_log(settings.changed(seeds=1, num_envs=count), spec, stack)
    plays = has_env(settings) and settings.extra_steps
    steps = _played(envs, rng) if plays else blank_steps(envs.spaces)
    # Where the first rewards are all the same, there would be nothing to learn or to get wrong.
    noisy = [replace(s, reward=s.reward + rng.normal(size=ENVS) * ~s.first) for s in steps]
    return Miniature(settings, spec, envs.spaces, log), noisy


def _played(envs: Envs, rng: np.random.Generator) -> list[Step]:
    """`TICKS` steps, with the envs repeated or cut to `ENVS`. The last step ends every episode."""
    steps, step, picked = [], envs.reset(Purpose.TRAINING), np.arange(ENVS) % envs.count
    for _ in range(TICKS):
        arrays: dict[str, Any] = {
            name: x[picked] for name, x in vars(step).items() if isinstance(x, np.ndarray)
        }
        steps.append(Step([frames[picked] for frames in step.obs], **arrays))
        draws = rng.random((envs.count, *envs.spaces.actions.options))
        envs.send((draws if step.mask is None else draws * step.mask).argmax(-1))
        step = envs.recv()
    steps[-1].truncated = ~steps[-1].terminated
    return steps


def _resumes(miniature: Miniature, tapes: Sequence[list[Step]]) -> Outcome:
    """Returns the outcome of the run that was never stopped."""
    loop, file = miniature.loop(tapes), io.BytesIO()
    watch_draws(loop.learner.replay)
    torch.save(train_until(loop, _SAVED_AFTER).state_dict(), file)
    whole = _outcome(loop)
    _require_sound_weights(loop)
    resumed = miniature.loop(tapes)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    if not (place := _difference(whole, _outcome(resumed))):
        return whole
    if _difference(whole, _outcome(miniature.loop(tapes))):
        raise FaultyPart(
            f"two runs of one seed differ in {place}. Draw from torch's default generator, and "
            "keep no state in a class or in a module's globals."
        )
    raise FaultyPart(
        f"a resumed run differs from an unbroken one in {place}. A checkpoint holds only "
        "parameters and persistent buffers, so keep all state in those."
    )


def _require_sound_weights(loop: Loop) -> None:
    if not all(weight.isfinite().all() for weight in loop.learner.network.parameters()):
        raise FaultyPart(f"after {_UPDATES} updates, the weights hold NaN or infinity.")
    if warnings := loop.learner.warnings({}):
        raise FaultyPart(warnings[0])


def _graphs_agree(miniature: Miniature, steps: list[Step], eager: Outcome) -> None:
    lines: list[str] = []
    loop = miniature.loop([steps], graphs=True, say=lines.append)
    if obstacle := GraphParts(loop.learner.components()).obstacle:
        say(f"Graphs were not tried, because {obstacle}.")
    elif place := _difference(eager, _outcome(loop)):
        raise FaultyPart(
            f"a run with graphs differs from an eager one in {place}. A part that sets capturable "
            "= True must not depend on Python that does something else in a later call."
        )
    elif lines:
        raise FaultyPart(f"a part sets capturable = True, and does not keep to it. {lines[0]}")


def _seeds_keep_apart(miniature: Miniature, steps: list[Step]) -> None:
    """Seeds share one stream of random numbers, so a lone run could not equal one of three.

    In its place, the middle seed trains twice, between neighbours that are not the same.
    """
    first = _resumes(miniature, [steps] * 3)
    other = [
        replace(step, obs=seen.obs, mask=seen.mask, reward=1 - 3 * step.reward)
        for step, seen in zip(steps, steps[::-1], strict=True)
    ]
    loop = miniature.loop([other, steps, other])
    for weight in loop.learner.network.parameters():  # On logged data, only these can differ.
        weight.detach()[::2] *= 2
    second = _outcome(loop)
    if not torch.equal(first[_DRAWS], second[_DRAWS]):
        say("Seeds were not compared, because the number of random draws depends on the data.")
        return
    middle = {name: weight[1] for name, weight in first.items() if name.startswith(_WEIGHTS)}
    if _difference(middle, {name: second[name][1] for name in middle}):
        raise FaultyPart(
            "with seeds=3, what one seed learns depends on the others. One batch holds the rows of "
            "all seeds, so a rule, a head's loss, an exploration, a sampler and a learner must "
            "treat each row on its own, and keep no statistics over a batch."
        )


def _outcome(loop: Loop) -> Outcome:
    """Train to the end. Returns each tensor of the checkpoint, by its place there."""
    state = train_until(loop, _UPDATES).state_dict()
    leaves = tree_leaves_with_path(state["learner"] | {"generators": state["generators"]})
    named = {".".join(keystr((key,)).strip("[']") for key in path): x for path, x in leaves}
    return {name: leaf for name, leaf in named.items() if isinstance(leaf, Tensor)}


def _difference(first: Outcome, second: Outcome) -> str | None:
    """The first place in which they are not the same."""
    for name, tensor in first.items():
        other = second.get(name, tensor.new_empty(0))
        if not (tensor.shape == other.shape and tensor.allclose(other, 0, 0, equal_nan=True)):
            return name
    return None
