"""Refuses a run whose checkpoints the disk cannot hold."""

import shutil

from dqn.common.errors import UserError
from dqn.common.hardware import in_units
from dqn.common.ranks import Place
from dqn.runs.folder import RunFolder
from dqn.training.loop import Loop


def require_disk(loop: Loop, folder: RunFolder) -> None:
    if loop.playing is None:  # No checkpoint holds logged data.
        return
    ring, ranks = loop.learner.ring, Place.here().size
    # The old checkpoint stays until the new one is whole.
    needed = 2 * ring.saved_bytes() * min(ranks, loop.clock.total_steps / (ring.length * ring.envs))
    path = folder.follow().resolve()
    if folder.checkpoint.exists():
        needed -= folder.checkpoint.stat().st_size * ranks
    free = shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free
    if needed > free:
        raise UserError(
            f"checkpoints of this run need {in_units(needed)} of disk, and {in_units(free)} is "
            f"free at {folder.path}. Lower replay.capacity, or choose another run_dir."
        )
