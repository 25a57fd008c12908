"""`dqn train`: compose a config with Hydra, and train it."""

import statistics
import sys
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from dqn.cli.composition import explained, quoted, settings_of


@hydra.main(version_base="1.3", config_path="pkg://dqn.configs", config_name="config")
def job(config: DictConfig) -> float:
    """Returns the final evaluation return, for a sweeper to maximise."""
    from dqn.config.launch import start  # Here, so that --help need not import torch.

    summaries = start(settings_of(config, HydraConfig.get()))
    return statistics.fmean(summary["eval_return_mean"] for summary in summaries)


def main(argv: list[str]) -> None:
    sweeping = bool({"-m", "--multirun"} & set(argv))
    arguments = [quoted(argument, sweeping) for argument in argv]
    # Hydra wants its overrides in one stretch, but people put options between them.
    overrides = [
        a for a in arguments if "=" in a and not a.startswith("-") and not Path(a).is_dir()
    ]
    sys.argv = ["dqn train", *overrides, *(a for a in arguments if a not in overrides)]
    with explained():
        job()
