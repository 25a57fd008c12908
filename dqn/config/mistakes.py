"""One clear message for each mistake that Hydra finds in a config, or would let pass."""

import contextlib
import functools
import inspect
import os
import re
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from dqn.common.errors import UserError, suggestion
from dqn.config.settings import KEYS

_SHIPPED = Path(str(resources.files("dqn.configs")))
_PRESET = re.compile(r"preset\.(\w+)")


class _Carried(BaseException):
    """Hydra lets this pass, where it would announce an `Exception` with a line of its own."""


@contextlib.contextmanager
def unannounced() -> Iterator[None]:
    """For the inside of a Hydra job that runs within `explained`."""
    try:
        with explained():
            yield
    except UserError as error:
        raise _Carried from error


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Let errors out of Hydra, and turn those about the config into a `UserError`."""
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        yield
    except _Carried as carrier:
        raise UserError(str(carrier.__cause__)) from None
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(_explanation(error)) from None
    except yaml.YAMLError as error:
        problem = " ".join(str(error).split())
        raise UserError(f"a config file is not valid YAML: {problem}") from None
    except UnicodeDecodeError as error:
        if error.__traceback__ and any("hydra" in f.filename for f in inspect.trace()[-4:]):
            raise UserError("a config file is not UTF-8 text. Save it as UTF-8.") from None
        raise


def _explanation(error: Exception) -> str:
    text = str(error).split("Config search path:")[0].strip()
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} needs a value."
    if isinstance(error, MissingConfigException) and error.options:
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        hint = suggestion(option, error.options)
        own = "env=gym env.id=ID takes any Gymnasium env. " if group == "env" else ""
        return (
            f"unknown {group} {option!r}.{hint} The options are {', '.join(error.options)}. "
            f"{own}A file of your own goes under --config-dir, as {group}/{option}.yaml."
        )
    if match := re.match(r"Multiple values for (\w+)\. .* 'override \1: (.+)'", text):
        return (
            f"{match[1]} already has a default. Type {match[1]}={match[2]} with no plus, or write "
            f"`- override /{match[1]}: {match[2]}` in a file's defaults."
        )
    if match := re.match(r"In '(experiment/.+)': Could not find 'experiment/(\w+)/(.+)'", text):
        return f"in {match[1]}, write `- override /{match[2]}: {match[3]}` under defaults."
    if match := re.match(r"Could not override '([^']+)'\.\nTo append to your config", text):
        return _unknown_key(match[1], getattr(error.__cause__, "parent_node", None))
    return f"{text}: {error.__cause__}".splitlines()[0] if "Error merging" in text else text


def _unknown_key(key: str, node: Any) -> str:
    if key == "optimizer.lr":
        return "the learning rate is the key lr, not optimizer.lr."
    if key == "env.game":
        return "env.game needs env=atari or env=minatar."
    prefix = key.rpartition(".")[0]
    known = [f"{prefix}.{name}".lstrip(".") for name in node or ()]
    hint = f" If the part has such an argument, write +{key}=..." if prefix else ""
    return f"unknown key {key!r}.{suggestion(key, {*known, *KEYS} - {key}) or hint}"


def refuse_hidden_files(hydra: Any) -> None:
    """Where a file under --config-dir has the name of a shipped one, Hydra reads only ours."""
    chosen = [f"{group}/{name}.yaml" for group, name in hydra.runtime.choices.items() if name]
    for source in hydra.runtime.config_sources:
        if source["provider"] != "command-line":
            continue
        folder = Path(source["path"])
        used = [name for name in chosen if (folder / name).is_file()]
        for name in used:
            if (_SHIPPED / name).is_file() and not (_SHIPPED / name).samefile(folder / name):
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


def refuse_unread_presets(config: DictConfig) -> None:
    own = _PRESET.findall(str(OmegaConf.to_container(config)))
    for key in config.get("preset") or ():
        if key not in (known := {*_shipped_presets(), *own}):
            hint = suggestion(f"preset.{key!s}", (f"preset.{name}" for name in known))
            raise UserError(f"unknown key 'preset.{key!s}'.{hint}")


@functools.cache
def _shipped_presets() -> frozenset[str]:
    texts = (file.read_text(encoding="utf-8") for file in _SHIPPED.rglob("*.yaml"))
    return frozenset(name for text in texts for name in _PRESET.findall(text))
