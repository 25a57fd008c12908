import pytest
import torch
from harness import TINY, settings
from torch import nn

from dqn.api.running.launch import resume, start
from dqn.networks import MLP, ConvNet
from dqn.runs.folder import RunFolder
from dqn.sweeps.folders import job_folder
from dqn.training import precision

PICTURES = ("env=gym", "env.id=scripted:Pictures", "env.workers=0", "torso=small")
SHORT = (*PICTURES, *TINY, "total_steps=80", "num_envs=2", "replay.capacity=200")
SHORT += ("eval.num_envs=1", "eval.final_episodes=1", "eval.max_steps=3")


@pytest.mark.parametrize(
    ("torso", "inputs", "taken"),
    [
        (ConvNet((4, 42, 42), [(2, 3, 3)], ()), (4, 42, 42), True),
        (MLP((4, 42, 42), ()), (4, 42, 42), False),
        (nn.Conv2d(4, 4, 3), (4, 10, 10), False),
        (nn.Conv2d(4, 4, 3), {"camera": (3, 64, 64), "vector": (5,)}, False),
        (None, (4,), False),
    ],
)
def test_auto_is_bfloat16_only_for_convolutions_on_large_images(torso, inputs, taken):
    assert precision.takes_bfloat16("auto", torso, inputs) == taken
    assert precision.takes_bfloat16("bfloat16", torso, inputs)
    assert not precision.takes_bfloat16("float32", torso, inputs)


@pytest.mark.parametrize("at_first", [True, False])
@pytest.mark.slow
def test_a_run_keeps_its_choice_and_goes_on_wherever_it_is_resumed(at_first, tmp_path, monkeypatch):
    dtypes = set()

    def note(module, inputs, outputs):
        if isinstance(module, nn.Conv2d) and torch.is_grad_enabled():
            dtypes.add(outputs.dtype)

    config = settings(*SHORT)
    folder = RunFolder(job_folder(tmp_path, "job", config))
    config = config.changed(run_dir=str(folder.path))
    with nn.modules.module.register_module_forward_hook(note):
        monkeypatch.setattr(precision, "has_bfloat16", lambda device: at_first)
        start(config)
        assert dtypes == {torch.bfloat16 if at_first else torch.float32}
        assert job_folder(tmp_path, "job", config) == folder.path
        dtypes.clear()
        monkeypatch.setattr(precision, "has_bfloat16", lambda device: not at_first)
        assert resume(folder, config.changed(total_steps=120))[0]["env_steps"] >= 120
    assert dtypes == {torch.float32}
    assert folder.load_config()["precision"] == ("bfloat16" if at_first else "float32")
