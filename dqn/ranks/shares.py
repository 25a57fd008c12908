"""Each rank's share of a run's settings and of the machine, and the runs that cannot be shared."""

import dataclasses
import math
import socket
from collections import Counter
from typing import Any, NamedTuple

import torch

from dqn.common.dotted import differences, dotted
from dqn.common.errors import UserError
from dqn.common.hardware import free_host_memory, in_units
from dqn.common.ranks import Place
from dqn.config.combinations import RANKS, refuse_pairs
from dqn.config.settings import Settings
from dqn.envs.batch import derive_seed
from dqn.learners import DeepLearner, Learner
from dqn.runs.incidental import INCIDENTAL
from dqn.training.loop import Loop


def share_of(settings: Settings, place: Place) -> Settings:
    """The settings that one rank builds from. Steps are still those of the whole run."""
    flat, factored = (_share_of(settings.suited(each), place) for each in (False, True))
    return flat.changed(if_factored=differences(flat.model_dump(), factored.model_dump()))


def as_settled(settings: Settings, built: Settings, place: Place) -> Settings:
    """The whole run's `settings`, with what building has changed in this rank's share, `built`."""
    share = share_of(settings, place)
    settled = {key: value for key, value in built if value != getattr(share, key)}
    if "replay" in settled:
        settled["replay"] = settings.replay | {"capacity": built.replay["capacity"] * place.size}
    if "num_envs" in settled:
        settled["num_envs"] *= place.size
    return settings.changed(**settled)


def _share_of(settings: Settings, place: Place) -> Settings:
    size = place.size
    refuse_pairs(settings, RANKS)
    # With a memory, a replay hands out whole sequences.
    in_sequences = settings.memory is not None and "rollout_steps" not in settings.learner
    batch, piece = settings.batch_size, settings.sequence_length if in_sequences else 1
    if batch % (multiple := size * piece):
        how = f" in sequences of {piece}" if in_sequences else ""
        raise UserError(
            f"batch_size={batch} cannot be split evenly among {size} ranks{how}. Use a multiple of "
            f"{multiple}, such as batch_size={math.ceil(batch / multiple) * multiple}."
        )
    envs = math.ceil(settings.num_envs / size)
    changes: dict[str, Any] = {"num_envs": envs, "batch_size": batch // size}
    if in_sequences:  # The first sequence must be whole on each rank.
        ticks = piece + settings.burn_in + settings.longest_n_step
        changes["warmup_steps"] = max(settings.warmup_steps, ticks * envs * size)
    if isinstance(capacity := settings.replay.get("capacity"), int | float):
        changes["replay"] = settings.replay | {"capacity": _part(capacity, size)}
    if isinstance(rollout := settings.learner.get("rollout_steps"), int | float):
        # The updates of a rollout are counted from its own steps, and not from the clock.
        changes["learner"] = settings.learner | {"rollout_steps": _part(rollout, size)}
        changes["steps_per_update"] = settings.steps_per_update / size
    # Capturing NCCL's collectives needs all ranks to capture, and to give up, at the same update.
    changes |= {"cuda_graphs": False, "device": _device_of(settings.device, place)}
    if place.rank:
        # Its weights come from rank 0, so the seed decides only its envs and its draws.
        changes |= {"seed": derive_seed(settings.seed, place.rank, size), "init_from": None}
        unused = {"env": {}, "clip_steps": 0, "baseline": None}
        changes |= {"callbacks": {}, "eval": settings.eval.model_dump() | unused}
    return settings.changed(**changes)


def _part(count: float, size: int) -> float:
    """A bad value stays, to be refused by the part that it is for."""
    return math.ceil(count / size) if 0 < count < math.inf else count


def _device_of(name: str, place: Place) -> str:
    """A GPU for each rank of a machine. A launcher may also show each rank just its own."""
    gpus = torch.cuda.device_count()
    return f"cuda:{place.local_rank % gpus}" if name in ("auto", "cuda") and gpus > 1 else name


def adapt(learner: Learner, place: Place) -> DeepLearner:
    """Refuse a learner that ranks cannot share, and let it count the envs of all ranks."""
    if not isinstance(learner, DeepLearner):
        raise UserError(
            f"ranks share gradients, and {type(learner).__name__} has none. Leave torchrun out."
        )
    for sampler in learner.replay.samplers():
        # The clock counts the steps of all ranks, and the first windows must be whole on each.
        least = (sampler.ring.lookahead + 1) * sampler.ring.envs * place.size
        warmup = max(least, sampler.cadence.warmup_steps)
        sampler.cadence = dataclasses.replace(sampler.cadence, warmup_steps=warmup)
    return learner


def require_same(settings: Settings, of_rank_0: dict[str, Any], rank: int) -> None:
    """Machines may differ in how they carry a run out, but not in what it is."""
    ours, theirs = dotted(settings.model_dump()), dotted(of_rank_0)
    for key in sorted((ours.keys() | theirs.keys()) - INCIDENTAL - {"precision"}):
        own, other = ours.get(key, "not set"), theirs.get(key, "not set")
        if own != other and not key.startswith("callbacks."):
            raise UserError(
                f"{key} is {own!r:.80} on rank {rank}, and {other!r:.80} on rank 0. The ranks "
                "train one run, so give them all the same settings, `seed` too."
            )


class Resources(NamedTuple):
    """What a rank has taken of its machine."""

    machine: str
    gpu: str | None  # its UUID
    envs: int
    replay_bytes: int
    free_bytes: int
    surveyed: str = ""  # the settings that a survey of its env changed

    @classmethod
    def of(cls, loop: Loop) -> "Resources":
        device = loop.learner.device
        to_fill = loop.learner.ring.nbytes if loop.playing else 0  # Logged data is in memory.
        gpu = str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else None
        found = " ".join(f"{key}={value}" for key, value in loop.envs.spec.surveyed.items())
        return cls(socket.gethostname(), gpu, loop.envs.count, to_fill, free_host_memory(), found)


def require_room(ranks: list[Resources]) -> None:
    """Refuse ranks that are in each other's way."""
    gpus = [rank.gpu for rank in ranks if rank.gpu]
    if 0 < len(gpus) < len(ranks):
        raise UserError("some ranks have a GPU and some have none. Set device=cpu.")
    if len(set(gpus)) < len(gpus):
        raise UserError(
            "several ranks would use the same GPU, which NCCL does not allow. Start one for each "
            "GPU (torchrun --nproc-per-node gpu) with device=auto, or set device=cpu."
        )
    if len({rank.envs for rank in ranks}) > 1:
        raise UserError("the ranks were given different numbers of envs. Give each the same.")
    if len(found := sorted({rank.surveyed or "none" for rank in ranks})) > 1:
        raise UserError(
            f"the ranks' envs call for different settings: {found[0]}, and {found[1]}. Give "
            "those keys yourself, so that all ranks learn the same values."
        )
    # A replay takes its memory only as it fills, so each rank alone has found enough.
    needed = Counter[str]()
    for rank in ranks:
        needed[rank.machine] += rank.replay_bytes
    for rank in ranks:
        if needed[rank.machine] > rank.free_bytes:
            raise UserError(
                f"the replays of the ranks on {rank.machine} need "
                f"{in_units(needed[rank.machine])}, and {in_units(rank.free_bytes)} of memory is "
                "free. Lower replay.capacity."
            )
