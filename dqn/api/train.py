"""`dqn.train` and `dqn.resume`. The commands of those names end in the same calls."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dqn.api.run import Run
from dqn.api.running import launch
from dqn.api.stored import open_with
from dqn.common.errors import UserError, suggestion
from dqn.common.import_path import keeping_import_path
from dqn.config.composing.arguments import Arguments
from dqn.config.composing.keywords import AGAIN, missing_objects, settings_for_its_env
from dqn.config.settings import Settings
from dqn.runs import CHANGEABLE
from dqn.runs.folder import RunFolder
from dqn.runs.trust import require_own_files
from dqn.training.console import say


def train(
    env: Any = None,
    *,
    overrides: Sequence[str] = (),
    config_dir: str | Path | None = None,
    **settings: Any,
) -> Run:
    """Train an agent, and save it in a new run folder.

    Ctrl-C, or a notebook's stop button, saves the run and then raises `KeyboardInterrupt`.

    Args:
        env: An option of the `env` group such as `"cartpole"`, a Gymnasium id, a class or function
            that makes an env, an env object, a `gymnasium.vector.VectorEnv`, a PettingZoo game
            or its maker, or the keys of the config's `env` node as a dict. By default, that of
            the experiment, or else CartPole.
        overrides: As on the command line, such as `["replay.capacity=10000"]`.
        config_dir: A folder of your own config files, as for `--config-dir`.
        **settings: Top-level keys of the config, such as `total_steps=50_000`, `seeds=3`,
            `run_dir="runs/a"` or `eval={"episodes": 5}`. A group, such as `torso` or `head`, takes
            the name of an option, a dict of arguments, your own class, or an object, which is
            copied for each seed. `callbacks` and `losses` take lists of classes or objects.

    Returns:
        The finished run, with its `policy`, `summary`, `path`, `episodes` and `evaluations`.

    Raises:
        UserError: A setting is unknown or impossible. Nothing has been written.
    """
    keywords = settings if env is None else {"env": env, **settings}
    folders: list[RunFolder] = []
    with keeping_import_path(), settings_for_its_env(keywords, overrides, config_dir) as checked:
        launch.start(checked, on_folder=folders.append)
        return Run._trained(folders[0], checked)


def resume(run: str | Path | Run, *, trust: bool = False, **settings: Any) -> Run:
    """Carry on a stopped run, or extend a finished one with a larger `total_steps`.

    Args:
        run: The run folder, or a `Run`.
        trust: Let a run from somebody else import the code and read the files that it names.
        **settings: The keys that a resume may change, such as `total_steps` and `device`. Also
            whatever `dqn.train` was given that the folder cannot name: objects, lambdas, and
            classes of a script or a notebook, as in `env=env, torso=Mine`. `callbacks` takes the
            place of the run's own. `env={"max_rows": N}` makes more room for the rows of a set.

    Returns:
        The finished run.

    Raises:
        UserError: A part has to be passed again, or a change would make it another agent.
    """
    folder = RunFolder(Path(run))
    with keeping_import_path():
        checked = settings_to_resume(folder, trust, settings)
        launch.resume(folder, checked)
        return Run._trained(folder, checked)


def settings_to_resume(folder: RunFolder, trust: bool, keywords: Mapping[str, Any]) -> Settings:
    """The stored settings, with the caller's changes and objects."""
    for key in keywords:
        if key not in AGAIN:
            require_changeable(key, also=AGAIN)
    parts = {key: value for key, value in keywords.items() if key in AGAIN}
    changes = Arguments({key: keywords[key] for key in keywords if key not in AGAIN}).values
    settings = open_with(folder, trust, parts).changed(**changes)
    if not trust:
        named = ["data.source"] if parts.get("data") is not None else []
        require_own_files(settings.model_dump(), folder.path, named)
    missing = missing_objects(settings)
    if needed := [label for label in missing if not label.startswith("<callbacks.")]:
        raise settings.sources.missing(needed)
    if missing:
        say(
            f"Going on without {', '.join(map(ascii, missing))}, which a run folder cannot name. "
            "To keep a callback, pass it again in Python: dqn.resume(..., callbacks=[...])."
        )
    return settings


def require_changeable(key: str, also: Sequence[str] = ()) -> None:
    if key not in CHANGEABLE:
        hint = "" if key in Settings.model_fields else suggestion(key, [*CHANGEABLE, *also])
        hint = hint or " For other settings, start anew with init_from=RUN."
        raise UserError(f"a resume can change {', '.join(CHANGEABLE)}, but not {key!r}.{hint}")
