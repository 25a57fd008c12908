"""One clear message for each mistake that Hydra finds in a config, or would let pass."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import OmegaConf
from omegaconf.errors import (
    ConfigAttributeError,
    ConfigKeyError,
    MissingMandatoryValue,
    OmegaConfBaseException,
)

from dqn.common.errors import UserError, suggestion
from dqn.common.shipped import SHIPPED
from dqn.config.composing.folders import PROVIDER

_EXTRAS = {
    "hydra/launcher/joblib": "joblib",
    "hydra/launcher/submitit_slurm": "slurm",
    "hydra/launcher/submitit_local": "slurm",
    "hydra/sweeper/optuna": "optuna",
}
_NO_TEXT = re.compile(r"null|true|false|nan|[-+]?(inf|[\d.][\d_.]*(e[-+]?\d+)?)", re.IGNORECASE)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turn Hydra's errors about the config into a `UserError`."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(_explanation(error)) from None
    except yaml.YAMLError as error:
        problem = " ".join(str(error).split())
        raise UserError(f"a config file is not valid YAML: {problem}") from None


def _explanation(error: Exception) -> str:
    cause = error.__cause__
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} needs a value."
    if isinstance(error, OverrideParseException):
        return (
            f"cannot read {error.override!r} as KEY=VALUE. A value with spaces, commas or brackets "
            """needs two pairs of quotes: "key='a b'"."""
        )
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        return _missing_file(error.missing_cfg_file, error.options or ())
    if isinstance(cause, ConfigAttributeError | ConfigKeyError) and cause.full_key:
        return _unknown_key(cause.full_key, cause.parent_node)
    if isinstance(cause, OmegaConfBaseException):
        return f"{error}: {cause}".removeprefix(": ").splitlines()[0]
    return str(error).strip()


def _missing_file(path: str, options: Sequence[str]) -> str:
    group, _, option = path.rpartition("/")
    if extra := _EXTRAS.get(path):
        return f'{group}={option} needs: pip install "dqn[{extra}]"'
    # In a file's defaults, a group without a leading slash is looked for below the file's own.
    outer, _, inner = group.partition("/")
    if inner and not options and (SHIPPED / inner).is_dir():
        return f"in the {outer} file, write `- override /{inner}: {option}` under defaults."
    if not group:
        return f"there is no config file {option}.yaml, in dqn or under --config-dir."
    listed = f" The options are {', '.join(options)}." if options else ""
    own = "env=gym env.id=ID takes any Gymnasium env. " if group == "env" else ""
    return (
        f"unknown {group} {option!r}.{suggestion(option, options)}{listed} "
        f"{own}A file of your own goes under --config-dir, as {group}/{option}.yaml."
    )


def _unknown_key(key: str, node: Any) -> str:
    from dqn.config.settings import KEYS  # here, since it brings torch, which --help does without

    if key == "optimizer.lr":
        return "the learning rate is the key lr, not optimizer.lr."
    if key == "data":
        return "the keys of data go with experiment=offline or experiment=demonstrations."
    if key == "env.game":
        return "env.game needs env=atari or env=minatar."
    prefix, _, name = key.rpartition(".")
    known = [f"{prefix}.{each}".lstrip(".") for each in node or ()]
    hint = f" If the part has such an argument, write +{key}=..." if prefix else ""
    if owners := _options_with(prefix, name):
        return f"unknown key {key!r}: it goes with {prefix}={' or '.join(owners)}.{hint}"
    return f"unknown key {key!r}.{suggestion(key, {*known, *KEYS} - {key}) or hint}"


def _options_with(group: str, name: str) -> list[str]:
    """The shipped options of `group` whose own file has the key `name`."""
    files = sorted((SHIPPED / group).glob("*.yaml")) if group.isidentifier() else []
    texts = {file.stem: file.read_text("utf-8") for file in files}
    return [
        option
        for option, text in texts.items()
        if "@package" not in text and f"\n{name}:" in f"\n{text}"
    ]


def refuse_misused_groups(overrides: Iterable[str]) -> None:
    """Hydra's tutorials write `+experiment=NAME`, but here every group has a default.

    And Hydra crashes on an option that reads as no text, such as `hindsight=null`.
    """
    for override in overrides:
        group, _, option = override.lstrip("+").partition("=")
        if not (group.isidentifier() and (SHIPPED / group).is_dir()):
            continue
        if any(_NO_TEXT.fullmatch(each.strip()) for each in option.split(",")):
            options = sorted(file.stem for file in (SHIPPED / group).glob("*.yaml"))
            off = f" To have none, type {group}=none." if "none" in options else ""
            raise UserError(
                f"{override}: {group} takes the name of an option: {', '.join(options)}.{off}"
            )
        if override.startswith("+") and option.isidentifier():
            raise UserError(f"{group} already has a default. Type {group}={option} with no plus.")


def refuse_unused_hydra_keys(hydra: Any) -> None:
    """dqn runs its jobs itself, so what Hydra would do around a job does not happen."""
    advice = {
        "callbacks": "Use dqn's own callbacks.",
        "job.chdir": "A job stays in the working folder.",
        "job.env_set": "Set the variables in your shell.",
    }
    for key, instead in advice.items():
        if OmegaConf.select(hydra, key):
            raise UserError(f"hydra.{key} has no effect in dqn. {instead}")
    if hydra.run.dir != ".":
        raise UserError("hydra.run.dir has no effect in dqn. Set run_dir.")


def refuse_hidden_files(hydra: Any) -> None:
    """Where a file under --config-dir has the name of a shipped one, Hydra reads only ours."""
    chosen = [f"{group}/{name}.yaml" for group, name in hydra.runtime.choices.items() if name]
    for source in hydra.runtime.config_sources:
        if source["provider"] != PROVIDER:
            continue
        folder = Path(source["path"])
        used = [name for name in chosen if (folder / name).is_file()]
        for name in used:
            if (SHIPPED / name).is_file() and not (SHIPPED / name).samefile(folder / name):
                raise UserError(
                    f"{folder / name} would be ignored, since dqn has a file of that name. "
                    "Rename yours."
                )
        if not used and hydra.job.config_name == "config" and (folder / "config.yaml").is_file():
            raise UserError(
                f"{folder / 'config.yaml'} would be ignored. Save your settings as "
                f"{folder / 'experiment' / 'NAME.yaml'}, with `# @package _global_` as the first "
                "line, and add experiment=NAME."
            )
