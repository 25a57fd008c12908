"""The keys under `preset:`. One file sets such a key, and whichever part is chosen reads it."""

import difflib
import re

from omegaconf import DictConfig, OmegaConf

from dqn.common.errors import UserError, suggestion
from dqn.config.composing.folders import IN_USE

# By what reads them. A group's files hold the value that each has where nothing sets it.
READERS = {
    "augmentation": "intensity",
    "budget.py": "full_stride updates_per_target",
    "env": "protocol noop_max auto_fire",
    "experiment": "offline_batch offline_lr",
    "exploration": "epsilon_start epsilon_end epsilon_over epsilon_after sigma noisy_epsilon_start "
    "noise_per_batch noise_truncate noise_last_bias",
    "head": "loss clip_weighted low high atoms quantiles samples eval_samples kappa mean_weight",
    "learner": "xavier images rollout_steps lambda visit_power initial_value",
    "offline": "by_repeats",
    "optimizer": "adam_eps rmsprop_eps muon_decay",
    "replay": "capacity alpha beta_start beta_end uniform_share",
    "target": "munchausen_tau munchausen_alpha",
    "target_sync": "target_period target_tau",
    "torso": "hidden vector_hidden layer_norm standardize pad_same impala_width spectral_norm pool "
    "patch stages",
}
KEYS = frozenset(key for keys in READERS.values() for key in keys.split())


def refuse_unread_presets(config: DictConfig) -> None:
    """Refuse a key that is misspelt where it is set or read. The user's files may add keys."""
    given = config.get("preset") or {}
    if not isinstance(given, DictConfig | dict):
        raise UserError("preset must hold keys and values, such as `preset: {capacity: 5000}`.")
    read = _keys_in(str(OmegaConf.to_container(config)))
    known = read | KEYS
    # The user's part that reads a key need not be among those chosen.
    for folder in IN_USE.get():
        for file in folder.glob("*/*.yaml"):
            if file.is_file():
                known |= _keys_in(file.read_text("utf-8", errors="replace"))
    for key in given:
        if key not in known:
            hint = suggestion(f"preset.{key!s}", (f"preset.{name}" for name in known))
            raise UserError(f"unknown key 'preset.{key!s}'.{hint}")
    meant = KEYS | set(map(str, given))
    for key in sorted(read - meant):
        if close := difflib.get_close_matches(key, meant, n=1, cutoff=0.85):
            raise UserError(
                f"a config reads 'preset.{key}', which nothing sets. Did you mean "
                f"'preset.{close[0]}'? If not, give it a value under preset."
            )


def _keys_in(text: str) -> set[str]:
    return set(re.findall(r"preset\.(\w+)", text))
