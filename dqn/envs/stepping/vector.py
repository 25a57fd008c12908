"""Steps the caller's own `gymnasium.vector.VectorEnv`, whichever way it resets its envs."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from dqn.common.errors import UserError
from dqn.envs.backend import IDLE, Step, copied, where_playing
from dqn.envs.masks import LATE_MASK, Masks, MaskSearch, MaskSource, masks_in
from dqn.envs.objects import layers
from dqn.envs.spaces import Spaces
from dqn.envs.stepping.serial import SerialBackend, require_an_action, store
from dqn.envs.trials.first_steps import require_flags, require_results

NEVER = 10**15
# Where Gymnasium, its versions before 1.0 and Stable-Baselines3 put an episode's last observation.
FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")


def autoreset_mode(env: VectorEnv) -> AutoresetMode:
    return AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


def declares_mode(env: VectorEnv) -> bool:
    return "autoreset_mode" in env.metadata


def undeclared_mode(finding: str) -> UserError:
    return UserError(
        f'it declares no metadata["autoreset_mode"], {finding}. Set that to '
        "gymnasium.vector.AutoresetMode.NEXT_STEP if the step after an episode's last one only "
        "resets. If it resets within the last step, set SAME_STEP, give the last observation in "
        'info["final_obs"] and honour reset(options={"reset_mask": ...}). Or train on the single '
        "env's class."
    )


def holds_envs(env: VectorEnv) -> bool:
    """Whether it is made of ordinary envs, each with a seed of its own."""
    return isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)


def mask_method(env: VectorEnv) -> Callable[[], Any] | None:
    """What gives the results of `action_masks()` for all the envs."""
    for layer in layers(env):
        if callable(method := getattr(layer, "action_masks", None)):
            return cast(Callable[[], Any], method)
    inner: Any = env.unwrapped
    if holds_envs(env) and all(inner.call("has_wrapper_attr", "action_masks")):
        return lambda: inner.call("action_masks")
    return None


class VectorBackend:
    """A vector env steps all its envs or none. So one that is to be reset or to rest at this tick
    takes a legal action whose result is thrown away, and is reset after it.

    Args:
        env: The vector env.
        spaces: Its spaces.
        masks: What becomes of its masks.
        sources: Where to look for them. The first that has one counts.
        search: In a trial, it sees all of them.
        resets_some: Whether the env honours `options["reset_mask"]`.
        repeats: Whether each env repeats from a seed of its own.
    """

    def __init__(
        self,
        env: VectorEnv,
        spaces: Spaces,
        masks: Masks,
        sources: Sequence[MaskSource],
        search: MaskSearch | None = None,
        resets_some: bool = False,
        repeats: bool = False,
    ) -> None:
        self.env, self.spaces, self.count = env, spaces, env.num_envs
        self.closed = False
        self.steps = 0  # of all its envs together, those that are thrown away included
        self.reseed_after = SerialBackend.reseed_after if repeats else NEVER
        self._resets_some, self._mode = resets_some, autoreset_mode(env)
        self._masks, self._sources, self._search = masks, sources, search
        self._method = mask_method(env) if "method" in sources else None
        self.ended = np.ones(self.count, bool)  # as the caller last saw them
        self._over = np.zeros(self.count, bool)  # as they are, in the vector env
        self._rested = np.ones(self.count, bool)  # they are not where the caller last saw them
        self._legal = spaces.actions.all_legal(self.count)
        self.shown: list[np.ndarray] = []  # what the vector env itself last showed, by field
        self._orders: tuple[np.ndarray, dict[int, int]] = (np.zeros(self.count, np.int64), {})

    def send(self, actions: np.ndarray, seeds: dict[int, int]) -> None:
        self._orders = actions.copy(), seeds

    def recv(self) -> Step:
        (actions, seeds), count = self._orders, self.count
        seeded = np.zeros(count, bool)
        seeded[list(seeds)] = True
        resting = (actions == IDLE).reshape(count, -1).all(1) & ~seeded
        first = (self.ended | seeded) & ~resting
        playing = ~first & ~resting
        if (playing & self._rested).any():
            raise RuntimeError("an env of a vector env cannot go on after a rest without a reset")
        step = self._blank(first)
        next_step = self._mode == AutoresetMode.NEXT_STEP
        # What an env goes through must not depend on its neighbours, or it would not repeat.
        if playing.any() or (count > 1 and not next_step and (first & ~seeded).any()):
            resets_itself = self._over & next_step
            self._step(where_playing(playing, actions, self._legal.argmax(-1)), playing, step)
            due = first & ~(resets_itself & ~(seeded & self._resets_some))
            if due.any():
                self._reset(due, seeds, step)
        elif first.any():
            self._reset(first if self._resets_some else np.ones(count, bool), seeds, step)
        if resting.any():
            for values, field in zip(step.obs, self.spaces.fields, strict=True):
                values[resting] = field.blank(1)
        self.ended, self._rested = np.where(resting, self.ended, step.ended), resting
        if step.mask is not None:
            step.mask[resting] = self.spaces.actions.existing
            require_an_action(step, self.spaces)
        return step

    def step_as_it_is(self, rng: np.random.Generator) -> Step:
        """What random legal actions give, whatever the step before did. Reset all envs after it."""
        step = self._blank(np.zeros(self.count, bool))
        self._step((rng.random(self._legal.shape) + self._legal).argmax(-1), ~step.first, step)
        return step

    def close(self) -> None:
        self.closed = True  # the vector env itself is the caller's to close

    def _blank(self, first: np.ndarray) -> Step:
        obs = [field.blank(self.count) for field in self.spaces.fields]
        flags = np.zeros((3, self.count), bool)
        mask = self.spaces.blank_masks(self.count)
        return Step(obs, np.zeros(self.count), flags[0], flags[1], first, flags[2], mask)

    def _step(self, actions: np.ndarray, playing: np.ndarray, step: Step) -> None:
        if self._mode == AutoresetMode.DISABLED and self._over.any():
            self._reset(self._over.copy(), {}, step)
            actions = where_playing(playing, actions, self._legal.argmax(-1))
        result = self.env.step(self.spaces.actions.decode(actions))
        require_results(result, "step", (dict, list))
        observation, reward, terminated, truncated, info = result
        self.steps += self.count
        require_flags(terminated, truncated, self.count)
        if np.shape(reward) != (self.count,):
            raise UserError(
                f"step() gave rewards of shape {np.shape(reward)}, for {self.count} envs"
            )
        terminated, truncated = np.asarray(terminated, bool), np.asarray(truncated, bool)
        step.reward[:] = np.where(playing, reward, 0)
        step.terminated[:], step.truncated[:] = terminated & playing, truncated & playing
        same_step = self._mode == AutoresetMode.SAME_STEP
        self._over = (terminated | truncated) & (not same_step)
        self._show(observation, info, np.arange(self.count), np.arange(self.count), step)
        for env in np.flatnonzero(step.ended).tolist():
            last = _row(info, env)
            key = next((key for key in FINAL_KEYS if last.get(key) is not None), None)
            if key != ("final_obs" if same_step else None):
                ending = 'without info["final_obs"]' if same_step else f'with info["{key}"]'
                if not declares_mode(self.env):
                    raise undeclared_mode(f"and an episode ended {ending}")
                raise UserError(
                    f'its metadata["autoreset_mode"] is {self._mode.name}, but an episode ended '
                    + ending
                )
            if same_step:
                final, last = last["final_obs"], last.get("final_info", {})
                for field, frames in zip(self.spaces.fields, step.obs, strict=True):
                    store(field, field.pick(final), frames, env)
                if step.mask is not None and self.spaces.masked:
                    step.mask[env] = self._flags(final, last)
            step.infos = (step.infos or {}) | {env: copied(last)}

    def _reset(self, due: np.ndarray, seeds: dict[int, int], step: Step) -> None:
        envs = np.flatnonzero(due)
        if not (self._resets_some or due.all()):
            raise RuntimeError("this vector env cannot reset some of its envs while others play")
        options = None if due.all() else {"reset_mask": due.copy()}
        seed: Any = None
        if seeds and holds_envs(self.env):
            seed = [seeds.get(env) for env in range(self.count)]
        elif seeds and due.all():
            seed = seeds[min(seeds)] >> 1  # it may add each env's number, and keep 31 bits
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "EnvPool seeds are fixed")  # the notes say so
            result = self.env.reset(seed=seed, options=options)
        require_results(result, "reset", (dict, list))
        observation, info = result
        self._over[envs] = False
        # EnvPool gives rows only for the envs that it has reset.
        whole = self.spaces.fields[0].pick_batch(observation).shape[:1] != envs.shape
        self._show(observation, info, envs, envs if whole else np.arange(len(envs)), step)

    def _show(
        self, observation: Any, info: Any, envs: np.ndarray, rows: np.ndarray, step: Step
    ) -> None:
        self.shown = [field.pick_batch(observation) for field in self.spaces.fields]
        for field, values, frames in zip(self.spaces.fields, self.shown, step.obs, strict=True):
            if values.shape[1:] != field.shape or values.shape[:1] <= (rows[-1],):
                wanted = (self.count, *field.shape)
                raise UserError(f"{field.name} has shape {values.shape}, and must have {wanted}")
            store(field, values if len(rows) == len(values) else values[rows], frames, envs)
        if self._masks == "unexpected" and "action_mask" in info:
            raise UserError(LATE_MASK)
        if step.mask is None or not self.spaces.masked:
            return
        given = self._method() if self._method else None
        masks = {"action_mask": info} if isinstance(info, list) else info
        keys = {key: masks[key] for key in ("action_mask", "_action_mask") if key in masks}
        for env, row in zip(envs.tolist(), rows.tolist(), strict=True):
            own_info = info[row] if isinstance(info, list) else _row(keys, row)
            own = _entry(observation, row) if "observation" in self._sources else None
            of_method = None if given is None or step.terminated[env] else given[env]
            step.mask[env] = self._legal[env] = self._flags(own, own_info, of_method)

    def _flags(self, observation: Any, info: dict[str, Any], of_method: Any = None) -> Any:
        masks = masks_in(self._sources, observation, info, of_method)
        if self._search:
            self._search.note(masks)
        actions = self.spaces.actions
        return actions.legal(next(iter(masks.values()))) if masks else actions.existing


def _row(info: Any, env: int) -> dict[str, Any]:
    """One env's part of a vector env's `info`, in which `_key` says which envs have `key`."""
    if isinstance(info, list):
        return dict(info[env])
    return {
        key: _row(values, env) if isinstance(values, dict) else _entry(values, env)
        for key, values in info.items()
        if not (str(key).startswith("_") and key[1:] in info)
        and (f"_{key}" not in info or info[f"_{key}"][env])
    }


def _entry(values: Any, env: int) -> Any:
    if isinstance(values, dict):
        return {key: _entry(part, env) for key, part in values.items()}
    if isinstance(values, tuple):
        return tuple(_entry(part, env) for part in values)
    has_rows = isinstance(values, list) or getattr(values, "ndim", 0) > 0
    return values[env] if has_rows and env < len(values) else values
