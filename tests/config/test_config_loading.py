"""Composing a config: the user's folders, `preset:` keys, and what is left of Hydra afterwards."""

import os
import re
import shutil
import sys
from pathlib import Path

import hydra
import hydra_cache
import pytest
import yaml
from harness import command
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from dqn.cli.train import main
from dqn.common.errors import UserError
from dqn.config.composing.compose import compose
from dqn.config.composing.loading import composed
from dqn.config.composing.presets import READERS, refuse_unread_presets

HEADER = "# @package _global_\n"


def save(folder, **files):
    for name, text in files.items():
        path = folder / f"{name.replace('__', '/')}.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)


def resolved(folder, *overrides, name="config"):
    with composed(overrides, [folder], name) as (config, _):
        refuse_unread_presets(config)
        return OmegaConf.to_container(config, resolve=True)


def test_the_cache_of_these_tests_changes_no_setting(monkeypatch):
    lines = ["head=quantile n_step=3", "head=quantile head.quantiles=5", "env=taxi", "lr=0.1"]
    cached = [compose(*line.split()) for line in lines * 2]
    monkeypatch.setattr(hydra_cache, "_FIXED_SOURCES", None)
    assert cached == [compose(*line.split()) for line in lines] * 2


def test_another_hydra_app_is_undisturbed(tmp_path, capsys):
    save(tmp_path, theirs="answer: 42\n")

    def state():
        optuna = ConfigStore.instance().load("hydra/sweeper/optuna.yaml").node
        searched = hydra.compose("theirs", return_hydra_config=True).hydra.runtime.config_sources
        process = list(sys.argv), dict(os.environ)
        return process, hydra.version.getbase(), HydraConfig.instance().cfg, optuna, searched

    with hydra.initialize_config_dir(str(tmp_path), version_base="1.2"):
        before = state()
        assert resolved(tmp_path, "n_step=7")["n_step"] == 7
        main(["n_step=9", "--cfg", "job", "--config-dir", str(tmp_path)])
        with pytest.raises(UserError, match="unknown key 'gama'"):
            main(["gama=1", "--cfg", "job"])
        assert state() == before
        assert hydra.compose("theirs").answer == 42
    assert "n_step: 9" in capsys.readouterr().out


def test_a_folder_may_hold_the_primary_config_and_use_hydras_resolver(tmp_path):
    save(tmp_path, mine="defaults: [config, _self_]\nrun_dir: ${hydra:runtime.choices.env}\n")
    assert resolved(tmp_path, "env=taxi", name="mine")["run_dir"] == "taxi"


def test_a_header_counts_after_a_long_comment(tmp_path):
    save(tmp_path, experiment__mine="# Words, words.\n" * 100 + f"{HEADER}n_step: 11\n")
    assert resolved(tmp_path, "experiment=mine")["n_step"] == 11


def test_shipped_files_have_their_header_first_where_hydra_looks_for_it():
    files = list((Path(__file__).parents[2] / "configs").rglob("*.yaml"))
    assert files
    assert [file for file in files if file.read_text("utf-8").find("# @package") > 0] == []


def test_the_declared_preset_keys_are_those_that_each_group_reads():
    read = {}
    for file in (Path(__file__).parents[2] / "configs").glob("*/*.yaml"):
        for key in re.findall(r"oc\.select:preset\.(\w+)", file.read_text("utf-8")):
            read.setdefault(file.parent.name, set()).add(key)
    assert read == {group: set(keys.split()) for group, keys in READERS.items() if "." not in group}


def test_a_preset_key_may_be_for_a_part_of_the_users_that_is_not_chosen(tmp_path):
    save(
        tmp_path,
        experiment__mine=f"{HEADER}preset: {{waves: 5}}\n",
        torso__sines="_target_: sines.Sines\nwaves: ${oc.select:preset.waves,3}\n",
    )
    assert resolved(tmp_path, "experiment=mine")["preset"]["waves"] == 5
    assert resolved(tmp_path, "experiment=mine", "torso=sines")["torso"]["waves"] == 5
    assert resolved(tmp_path, "torso=sines")["torso"]["waves"] == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("preset: {capacty: 5}", "unknown key 'preset.capacty'. Did you mean 'preset.capacity'"),
        ("preset: {1: 5}", "unknown key 'preset.1'"),
        ("preset: capacity", "preset must hold keys and values"),
        ("n_step: ${oc.select:preset.capacty,5}", "nothing sets. Did you mean 'preset.capacity'"),
    ],
)
def test_a_misspelt_preset_key_is_refused_where_it_is_set_or_read(tmp_path, text, message):
    save(tmp_path, experiment__mine=f"{HEADER}{text}\n")
    with pytest.raises(UserError, match=message):
        resolved(tmp_path, "experiment=mine")


@pytest.mark.parametrize("cfg", ["job", "all"])
@pytest.mark.parametrize("package", [[], ["--package", "torso"]])
def test_a_list_that_a_preset_may_replace_is_shown_resolved(package, cfg, capsys):
    main(["env=minatar", "torso=mlp", "--cfg", cfg, "--resolve", *package])
    shown = yaml.safe_load(capsys.readouterr().out)
    assert ("hydra" in shown) == (cfg == "all" and not package)
    assert (shown if package else shown["torso"])["hidden"] == [128, 128]


def test_python_that_starts_in_a_clone_reads_that_clones_configs(tmp_path):
    for name in ("dqn", "configs"):
        shutil.copytree(Path(__file__).parents[2] / name, tmp_path / name)
    save(tmp_path / "configs", experiment__only_here=HEADER + "n_step: 17")
    for options in ([], ["--resolve"]):
        done = command("train", "experiment=only_here", "--cfg=job", *options, cwd=tmp_path)
        assert "n_step: 17" in done.stdout, done.stderr
