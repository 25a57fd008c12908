"""Reads and writes Minari data sets on this machine. Nothing is ever downloaded."""

import dataclasses
import math
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from dqn.common.errors import UserError
from dqn.data.log import Log, LoggedEpisode, require_room, require_turns, row_bytes
from dqn.data.masks import (
    flags_to_write,
    masks_of_observations,
    masks_of_options,
)
from dqn.data.names import PASSED
from dqn.envs.action_arrays import ActionArray
from dqn.envs.actions import Actions
from dqn.envs.backend import allows, allows_any
from dqn.envs.fields import Field, fields_of
from dqn.envs.nesting import picked
from dqn.envs.spaces import Spaces

ID = re.compile(r"([-\w]{2,}/)*[-\w]+-v\d+")


def _minari() -> Any:
    try:
        import h5py  # noqa: F401
        import minari
    except ModuleNotFoundError:
        raise UserError('a Minari data set needs: pip install "dqn[minari]"') from None
    return minari


def folder_of(name: str) -> Path:
    """Where the data set with this id is, or would be."""
    return Path(_minari().storage.get_dataset_path(name)).absolute()


def read_minari(folder: Path, spaces: Spaces | None, keep_unfinished: bool) -> Log:
    """The log of the data set in `folder`, in the given spaces or else in its own."""
    minari, name = _minari(), folder.name
    data = folder / "data" if (folder / "data").is_dir() else folder
    try:
        storage = minari.dataset.minari_storage.MinariStorage
        # Without them, Minari would make the env that the data set names, which may be any code.
        if not {"observation_space", "action_space"} <= set(storage.read_raw_metadata(data)):
            raise UserError(f"{name} does not state its observation and action spaces.")
        return _read(name, minari.MinariDataset(data), spaces, keep_unfinished)
    except UserError:
        raise
    except (OSError, KeyError, ValueError, TypeError, AssertionError) as error:
        raise UserError(f"{folder} is not a whole Minari data set: {error}") from None


def _read(name: str, source: Any, spaces: Spaces | None, keep_unfinished: bool) -> Log:
    if not source.total_episodes:
        raise UserError(f"{name} holds no episode.")
    notes: list[str] = []
    actions = Actions.of(source.action_space)
    is_game = PASSED in (source[0].infos or {})
    if spaces is None:
        fields = tuple(fields_of(source.observation_space))
        inside = any(field.path[:1] == ("action_mask",) for field in fields)
        has_masks = inside or "action_mask" in (source[0].infos or {})
        spaces = Spaces(
            fields, actions, masked=has_masks, mask_in_observation=inside, two_player=is_game
        )
    else:
        require_turns(name, is_game, spaces)
        fields = _matching(name, source.observation_space, actions, spaces, notes)
    require_room(name, source.total_steps + source.total_episodes, row_bytes(spaces))
    facts = source.storage.get_episode_metadata(source.episode_indices)
    lengths = np.array([int(each["total_steps"]) for each in facts])
    if not lengths.all():
        raise UserError(f"{name}, episode {lengths.argmin()}: it has no step.")
    log, unfinished, maskless = Log.blank(spaces, lengths, np.zeros(len(lengths), bool)), 0, 0
    for index, stored in enumerate(source.iterate_episodes()):
        try:
            episode = _episode(stored, fields, spaces, int(lengths[index]))
            if not (episode.terminated or episode.truncated or keep_unfinished):
                raise UserError(
                    "it has no end: its last step is neither terminated nor truncated. If the log "
                    "stops while episodes go on, set data.unfinished=truncate."
                )
        except UserError as error:
            raise UserError(f"{name}, episode {stored.id}: {error}") from None
        log.put(index, episode)
        log.terminal[log.starts[index] + lengths[index]] = episode.terminated
        unfinished += not (episode.terminated or episode.truncated)
        maskless += spaces.masked and episode.masks is None
    if unfinished:
        notes.append(f"{unfinished:,} episodes have no end, and count as truncated")
    if maskless:
        notes.append(f"{maskless:,} episodes have no masks, so every action counts as legal there")
    return dataclasses.replace(log, notes=tuple(notes))


def _matching(
    name: str, space: gymnasium.Space[Any], actions: Actions, spaces: Spaces, notes: list[str]
) -> tuple[Field, ...]:
    """The data set's fields that fill `spaces`. An env may keep only some keys of a dict."""
    if isinstance(space, gymnasium.spaces.Dict):
        keys = {field.path[0] for field in spaces.fields if field.path}
        if not keys and len(spaces.fields) == 1:
            shape = spaces.fields[0].shape
            alike = [key for key in space if space[key].shape == shape]
            keys = set(alike) if len(alike) == 1 else keys
        if keys and keys < set(space):
            notes.append(f"the agent does not take {', '.join(sorted(set(space) - keys))}")
            space = gymnasium.spaces.Dict({key: space[key] for key in space if key in keys})
    own = fields_of(space)
    by_path = {field.path: field for field in own}
    if len(own) > 1 and set(by_path) == {field.path for field in spaces.fields}:
        own = [by_path[field.path] for field in spaces.fields]

    def outline(fields: Sequence[Field], actions: Actions) -> str:
        arrays = [f"{f.name if len(fields) > 1 else 'observations'} of {f.shape}" for f in fields]
        if actions.arrays:  # Their values are checked one by one, against the agent's ranges.
            parts = sorted(f"{x.name} of {x.shape}{x.labels or ''}" for x in actions.arrays)
            return f"{', '.join(arrays)}, and {', '.join(parts)}"
        return f"{', '.join(arrays)}, and actions of sizes {actions.sizes} from {actions.starts}"

    if (has := outline(own, actions)) != (wanted := outline(spaces.fields, spaces.actions)):
        raise UserError(f"{name} has {has}, but the agent takes {wanted}.")
    return tuple(own)


def _episode(stored: Any, fields: Sequence[Field], spaces: Spaces, steps: int) -> LoggedEpisode:
    """A checked episode. Minari itself checks neither the lengths nor the flags."""

    def require(good: np.ndarray, problem: str) -> None:
        if not good.all():
            raise UserError(f"at step {good.reshape(len(good), -1).all(1).argmin()}, {problem}.")

    def shaped(values: Any, what: str, count: int, shape: tuple[int, ...] = ()) -> np.ndarray:
        if (array := np.asarray(values)).size != count * math.prod(shape) or len(array) != count:
            raise UserError(f"its {what} have shape {array.shape}, not {(count, *shape)}.")
        return array.reshape(count, *shape)

    frames = []
    for own, field in zip(fields, spaces.fields, strict=True):
        raw = shaped(own.pick(stored.observations), "observations", steps + 1, field.shape)
        with np.errstate(all="ignore"):
            frames.append(values := raw.astype(field.dtype, copy=False))
        good = np.isfinite(values) if field.dtype == "float32" else values == raw
        if field.categorical:
            good &= (field.low <= raw) & (raw <= field.high)
        require(good, f"{field.name} is not finite, or outside its space")
    actions = spaces.actions
    parts = []
    for array in actions.parts:
        given = shaped(picked(stored.actions, array.path), "actions", steps, (len(array.sizes),))
        parts.append(array.choices(given.astype(np.float64)))
    require(~np.isnan(choices := np.hstack(parts)), "there is no such action")
    taken = actions.index(choices.round().astype(np.int64))
    rewards = shaped(stored.rewards, "rewards", steps)
    require(np.abs(rewards) <= np.finfo(np.float32).max, "the reward is not finite")
    terminated = shaped(stored.terminations, "terminations", steps).astype(bool)
    truncated = shaped(stored.truncations, "truncations", steps).astype(bool)
    require(~(terminated | truncated)[:-1], "it ends, but more steps follow")
    masks = None
    if spaces.masked and spaces.mask_fields:
        masks = masks_of_observations(spaces, frames, np.arange(steps + 1))
    elif spaces.masked and "action_mask" in (stored.infos or {}):
        width = flags_to_write(actions, actions.all_legal(1)).shape[1:]
        masks = shaped(stored.infos["action_mask"], "masks", steps + 1, width) != 0
        masks = masks_of_options(actions, masks) if actions.index_shape else masks
    if masks is not None:
        masks[-1] |= terminated[-1] & actions.existing
        require(allows(masks[:-1], taken), "the mask forbids the action")
        require(allows_any(masks), "the mask allows no action")
    episode = LoggedEpisode(
        frames, taken, rewards, bool(terminated[-1]), masks, bool(truncated[-1])
    )
    if not spaces.two_player:
        return episode
    return episode._replace(passed=shaped(stored.infos[PASSED], "turns", steps + 1)[1:] != 0)


def write_minari(name: str, spaces: Spaces, episodes: Iterable[LoggedEpisode], about: str) -> Path:
    """Write a new data set, which appears under its id only once it is whole."""
    minari, folder = _minari(), folder_of(name)
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage
    from minari.namespace import create_namespace, list_local_namespaces

    actions, fields = spaces.actions, spaces.fields
    parts = [_as_field(array) for array in actions.parts]
    action_space = _nested(parts, [_space_of(part) for part in parts], as_space=True)
    observation_space = _nested(fields, [_space_of(field) for field in fields], as_space=True)
    # Minari passes over folders whose names start with a dot.
    partial = Path(tempfile.mkdtemp(prefix=".partial-", dir=folder_of("")))
    try:
        (whole := partial / "set").mkdir()
        storage = MinariStorage.new(
            whole / "data", observation_space, action_space, jpeg_encoding=False
        )
        facts = {"dataset_id": name, "minari_version": minari.__version__}
        storage.update_metadata(facts | {"algorithm_name": "dqn", "description": about})
        storage.update_episodes(
            EpisodeBuffer(
                observations=_nested(fields, episode.frames),
                actions=actions.decode(episode.actions),
                rewards=episode.rewards,
                terminations=episode.flags[0],
                truncations=episode.flags[1],
                infos=_infos(episode, spaces),
            )
            for episode in episodes
        )
        if (namespace := name.rpartition("/")[0]) and namespace not in list_local_namespaces():
            create_namespace(namespace)
        whole.rename(folder)  # This fails if another has taken the name meanwhile.
    finally:
        shutil.rmtree(partial)
    return folder


def _infos(episode: LoggedEpisode, spaces: Spaces) -> dict[str, np.ndarray]:
    """Each has an entry for each observation."""
    passed = None if episode.passed is None else np.append(False, episode.passed)
    flags = {"action_mask": None, PASSED: passed}
    if spaces.masked and episode.masks is not None:
        flags["action_mask"] = flags_to_write(spaces.actions, episode.masks)
    return {name: each.astype("i1") for name, each in flags.items() if each is not None}


def _as_field(array: ActionArray) -> Field:
    low, high = (np.reshape(end, array.shape) for end in (array.low, array.high))
    return Field(array.path, array.dtype, low, high, categorical=not array.ordered)


def _space_of(field: Field) -> gymnasium.Space[Any]:
    if not field.categorical:
        low, high = (end.astype(field.dtype) for end in (field.low, field.high))
        return gymnasium.spaces.Box(low, high, field.shape, np.dtype(field.dtype).type)
    sizes, starts = (field.high - field.low + 1).astype(np.int64), field.low.astype(np.int64)
    if field.shape:
        return gymnasium.spaces.MultiDiscrete(sizes, start=starts)
    return gymnasium.spaces.Discrete(int(sizes), start=int(starts))


def _nested(
    fields: Sequence[Field], leaves: Sequence[Any], as_space: bool = False, depth: int = 0
) -> Any:
    """One leaf for each field, in the dicts and tuples that the fields' paths lead through."""
    if len(fields[0].path) == depth:
        return leaves[0]
    parts = {}
    for key in dict.fromkeys(field.path[depth] for field in fields):
        inside = [at for at, field in enumerate(fields) if field.path[depth] == key]
        parts[key] = _nested(
            [fields[at] for at in inside], [leaves[at] for at in inside], as_space, depth + 1
        )
    if list(parts) == list(range(len(parts))):
        return (gymnasium.spaces.Tuple if as_space else tuple)(parts.values())
    named = [(str(key), part) for key, part in parts.items()]
    return (gymnasium.spaces.Dict if as_space else dict)(named)
