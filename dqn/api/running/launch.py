"""Starts and resumes runs: everything is built and checked before a file is written."""

import contextlib
from collections.abc import Callable
from typing import Any

from dqn.api.running.assembly import Parts, own_callbacks, source_of
from dqn.api.running.banner import banner, closing_lines
from dqn.api.running.processes import SingleProcess, Summaries, launched
from dqn.common.errors import UserError
from dqn.common.ranks import Place
from dqn.config.building.parts import build_env
from dqn.config.settings import Settings
from dqn.config.surveyed import as_surveyed_for
from dqn.ranks.restarts import Restarts
from dqn.runs import trust
from dqn.runs.disk import require_disk
from dqn.runs.folder import RUNS, RunFolder
from dqn.runs.versions import Versions, note_versions, present_versions
from dqn.training.console import say
from dqn.training.trainer import train


def start(
    settings: Settings, on_folder: Callable[[RunFolder], None] = lambda folder: None
) -> Summaries:
    """Train a new run. `on_folder` gets its folder, whose `path` follows any move."""
    return launched(settings, lambda process: _start(settings, on_folder, process), on_folder)


def _start(
    settings: Settings, on_folder: Callable[[RunFolder], None], process: SingleProcess
) -> Summaries:
    restarts, versions = Restarts(settings), present_versions()
    if earlier := restarts.earlier_run():
        on_folder(earlier)
        # A later call of the same script may have extended it.
        planned = max(settings.total_steps, earlier.load_config()["total_steps"])
        return _resume(earlier, settings.changed(total_steps=planned), process, versions)
    place = RunFolder(settings.run_dir or RUNS)
    if settings.run_dir:
        place.require_unused()
    with process.assembled(settings, fresh=True) as parts:
        name = settings.experiment or build_env(settings).name
        if parts:
            require_disk(parts.loop, place)
        folder = place if settings.run_dir else RunFolder.timestamped(name, place.path)
        with folder.held():
            folder.require_unused()  # again, now that nobody else can start here
            restarts.note(folder)
            on_folder(folder)
            if parts is None:
                return _train_in_turn(settings, folder, versions)
            return _train(parts, folder, process, versions)


def resume(folder: RunFolder, settings: Settings) -> Summaries:
    """Go on with the run in `folder`, under `settings`, which the caller has found trustworthy."""
    if (group := folder.group) and not folder.checkpoint.exists():
        raise UserError(f"this seed trains with its group: {group.command('resume')}")

    def moved(to: RunFolder) -> None:
        folder.path = to.path

    return launched(
        settings, lambda process: _resume(folder, settings, process, present_versions()), moved
    )


def _resume(
    folder: RunFolder, settings: Settings, process: SingleProcess, versions: Versions
) -> Summaries:
    for member in folder.members(settings.seeds):
        if member is not folder and member.path.is_symlink():
            raise UserError(f"{member.path} is a link. Resuming would write where it points.")
    with folder.held():
        members = folder.members(settings.seeds)
        summaries = [summary for member in members if (summary := member.load_summary())]
        reached = max((summary["env_steps"] for summary in summaries), default=0)
        stored = Settings.of(folder.load_config())
        planned = stored.total_steps
        if settings.precision == "auto":  # as from a sweep, whose job has chosen since
            settings = settings.changed(precision=stored.precision)
        settings = as_surveyed_for(stored, settings)
        if settings.total_steps < min(reached, planned):
            raise UserError(f"total_steps={settings.total_steps} is behind the run's {reached:,}.")
        if len(summaries) == len(members) and all(_is_finished(s, settings) for s in summaries):
            if not any(_needs_its_policies(member, folder) for member in members):
                say(f"This run is finished. {_how_to_extend(folder, summaries[0])}")
                return summaries
            say("A policy file is missing or damaged, so it is written again.")
        if settings.total_steps != planned:
            say(f"The plan was {planned:,} steps. Schedules given in % now follow the new one.")
        fresh = not folder.checkpoint.exists()
        if fresh:
            _require_no_progress(folder)
        with process.assembled(settings, fresh) as parts:
            folder.follow()  # A simulator may take minutes to start.
            if parts is None and not fresh:
                raise UserError(
                    f"{folder.checkpoint} holds seeds that trained together, and now they cannot. "
                    f"A new run can start from their weights: dqn train init_from={folder.quoted}"
                )
            if parts is None:
                return _train_in_turn(settings, folder, versions)
            for member in members if fresh else ():
                _require_no_progress(member, folder)
            require_disk(parts.loop, folder)
            return _train(parts, folder, process, versions)


def _is_finished(summary: dict[str, Any], settings: Settings) -> bool:
    if not summary.get("finished"):
        return False
    if summary["env_steps"] >= settings.total_steps:
        return True
    same_plan = summary.get("total_steps") == settings.total_steps
    return same_plan and summary.get("stopped_by") in list(own_callbacks(settings))


def _needs_its_policies(member: RunFolder, folder: RunFolder) -> bool:
    """Whether one is missing or damaged, and a checkpoint can give it again."""
    try:
        for best in (False, True):
            member.load_policy(best)
    except UserError:
        return folder.checkpoint.exists() or member.checkpoint.exists()
    return False


def _how_to_extend(folder: RunFolder, summary: dict[str, Any]) -> str:
    text = f"To extend it: {Place.here().command(folder.command('resume'))} total_steps=N"
    if not (stop := summary.get("stopped_by")):
        return text
    return f"It was stopped by {stop}, and goes on if that is changed or taken away. {text}"


def _train(
    parts: Parts, folder: RunFolder, process: SingleProcess, versions: Versions
) -> Summaries:
    settings = parts.settings
    members = folder.members(settings.seeds)
    run, checkpoints = parts.run_in(folder, members)
    of_ranks = process.start(run, checkpoints, folder)
    with contextlib.ExitStack() as stack:
        save_config(settings.model_dump(), folder)
        for index, member in enumerate(members if settings.seeds > 1 else ()):
            stack.enter_context(member.held(lock=False))
            save_config(settings.of_member(index).model_dump(), member)
        say(banner(settings, parts.loop, parts.evaluator, folder) + of_ranks)
        note_versions(members, versions, run.step)
        train(run)
        members[0].follow()
    say(closing_lines(settings, checkpoints.summaries, members[0]))
    return checkpoints.summaries


def _train_in_turn(settings: Settings, folder: RunFolder, versions: Versions) -> Summaries:
    save_config(settings.model_dump(), folder)
    of_seeds = [
        _settings_of_seed(settings, index, folder.member(index)) for index in range(settings.seeds)
    ]
    summaries = []
    for index, own in enumerate(of_seeds):
        folder.follow()
        if index:  # All seeds learn with what the first one's survey found.
            own = as_surveyed_for(Settings.of(folder.member(0).load_config()), own)
        summaries += _resume(folder.member(index), own, SingleProcess(), versions)
    folder.follow()
    settled = as_surveyed_for(Settings.of(folder.member(0).load_config()), settings)
    save_config(settled.model_dump(), folder)
    return summaries


def _settings_of_seed(settings: Settings, index: int, member: RunFolder) -> Settings:
    """Settings for one seed of a group that cannot be batched, with its folder made ready."""
    alone = settings.of_member(index)
    if settings.init_from:
        alone = alone.changed(init_from=str(source_of(settings, index)))
    if not member.config.exists():
        save_config(alone.model_dump(), member)
    return alone


def save_config(config: dict[str, Any], folder: RunFolder) -> None:
    folder.follow().mkdir(parents=True, exist_ok=True)
    try:
        trust.remember(config, folder.path)
    except OSError as error:
        say(f"Could not note this run as your own ({error}), so opening it will need --trust.")
    folder.save_config(config)
    folder.note_files()


def _require_no_progress(folder: RunFolder, owner: RunFolder | None = None) -> None:
    """A run killed before its first checkpoint starts again. One that lost it must not."""
    if not folder.policy().exists():
        return
    raise UserError(
        f"{(owner or folder).checkpoint} is missing, so the run cannot go on. A new one can start "
        f"from its weights: dqn train init_from={folder.quoted}"
    )
