"""Which arrays are boards, and the planes that a network gets of them."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary

import dqn
from dqn.envs import Spaces
from dqn.envs.actions import Actions
from dqn.envs.fields import fields_of
from dqn.networks import Encoder

COLUMNS = np.tile(np.float32([1, 10, 100, 1000, 1, 1, 1, 1]), (8, 1))


def encoder_of(space, frame_stack=1):
    spaces = Spaces(tuple(fields_of(space)), Actions.of(Discrete(2)), frame_stack, False)
    return Encoder(spaces, rescale=False, boards=True)


@pytest.mark.parametrize(
    ("space", "shape"),
    [
        (Box(0, 1, (3, 8, 8)), (3, 8, 8)),
        (Box(0, 1, (8, 8, 3)), (3, 8, 8)),
        (Box(0, 1, (4, 4, 16), np.uint8), (16, 4, 4)),
        (MultiBinary([6, 7]), (1, 6, 7)),
        (Box(0, 3, (8, 8), np.int64), (4, 8, 8)),
        (Box(-1, 1, (6, 7), np.int8), (3, 6, 7)),
        # These floats may be a table, so they are also read as one.
        (Box(0, 3, (8, 8)), {"observation": (4, 8, 8), "vector": (64,)}),
        (Box(-np.inf, np.inf, (10, 8)), (80,)),
        (Box(0 * COLUMNS, COLUMNS), (64,)),
        (Box(-1, 1, (5, 5)), (25,)),
        (Box(0, 1, (3, 30), np.uint8), (90,)),
        (Box(0, 255, (7, 7, 3), np.uint8), (147,)),
        (Box(0, 1, (64,)), (64,)),
    ],
)
def test_shape_and_bounds_tell_a_board_from_a_table(space, shape):
    assert encoder_of(space).shape == shape


def test_each_code_has_a_plane_in_each_frame():
    frames = torch.randint(-1, 2, (2, 3, 4, 5), dtype=torch.int8)
    planes = encoder_of(Box(-1, 1, (4, 5), np.int8), frame_stack=3)((frames,))
    expected = [frames[:, frame] == code for frame in range(3) for code in (-1, 0, 1)]
    assert torch.equal(planes, torch.stack(expected, 1).float())


def test_channels_may_come_first_or_last():
    frames = torch.rand(2, 2, 3, 6, 6)
    first = encoder_of(Box(0, 1, (3, 6, 6)), frame_stack=2)((frames,))
    last = encoder_of(Box(0, 1, (6, 6, 3)), frame_stack=2)((frames.movedim(2, 4),))
    assert torch.equal(first, frames.flatten(1, 2)) and torch.equal(last, first)


class Table(gymnasium.Env):
    """Unrelated numbers in the shape of a board. One of them, in small units, says what pays."""

    observation_space, action_space = Box(-1000, 1000, (6, 6)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cells = np.float32(self.np_random.uniform(-1000, 1000, (6, 6)))
        self.cells[2, 3] /= 1e5
        return self.cells, {}

    def step(self, action):
        return self.cells, float(action == (self.cells[2, 3] > 0)), True, False, {}


@pytest.mark.slow
def test_a_table_in_the_shape_of_a_board_is_learnt_and_exported(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = {
        "batch_size": 32,
        "steps_per_update": 16,
        "num_envs": 16,
        "eval": {"every": 0, "final_episodes": 200},
    }
    run = dqn.train(Table, total_steps=3000, run_dir=tmp_path / "run", **options)
    assert run.summary["eval_return_mean"] > 0.85
    dqn.export(tmp_path / "run", tmp_path / "model.onnx")
    model = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    cells = np.stack([Table().reset(seed=seed)[0] for seed in range(20)])
    [actions] = model.run(["action"], {model.get_inputs()[0].name: cells})
    assert actions.tolist() == list(run.policy.act_batch(cells))


def test_weights_from_before_boards_are_refused_with_the_key_that_takes_them(tmp_path):
    brief = {"total_steps": 20, "eval": {"every": 0, "final_episodes": 1}}
    flat = dqn.train(Table, torso={"boards": False}, run_dir=tmp_path / "flat", **brief)
    with pytest.raises(dqn.UserError, match=r"add torso\.boards=false"):
        dqn.train(Table, init_from=flat, run_dir=tmp_path / "board", **brief)
