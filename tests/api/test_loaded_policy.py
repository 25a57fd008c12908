import numpy as np
import pytest
import torch
from run_tools import own_env, tiny

import dqn
from dqn.api.running.launch import start
from dqn.common.errors import UserError
from dqn.runs.folder import RunFolder
from dqn.training.loop import Loop

FRAMES = np.random.default_rng(0).uniform(-1, 1, (4, 2))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run that stacks 3 frames and whose actions are 5 and 6, and the learner that it trained."""
    folder, loops, tick = tmp_path_factory.mktemp("run"), [], Loop.tick
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        patch.setattr(Loop, "tick", lambda loop: loops.append(loop) or tick(loop))
        start(own_env(folder, {"id": "own_code:Drift", "frame_stack": 3}))
    return folder, loops[0].learner


@pytest.fixture
def policy(trained):
    return dqn.load(trained[0], trust=True)


def test_it_gives_the_values_of_the_trained_network(policy, trained):
    learner, stack = trained[1], torch.tensor(FRAMES[None, :3]).float()
    expected = learner.acting.values(learner.encoder((stack,))).q[0].detach().numpy()
    np.testing.assert_array_equal(policy.q_values(FRAMES[:3]), expected)
    assert policy.act(FRAMES[:3].tolist()) == 5 + expected.argmax()


def test_it_stacks_single_frames_until_a_reset(policy):
    for frame in FRAMES[:3]:
        policy.act(frame)
    for _ in range(2):
        np.testing.assert_array_equal(policy.q_values(FRAMES[3]), policy.q_values(FRAMES[1:]))
    policy.reset()
    padded = [[0, 0], [0, 0], FRAMES[3]]
    np.testing.assert_array_equal(policy.q_values(FRAMES[3]), policy.q_values(padded))


def test_it_keeps_to_a_mask(policy):
    assert [policy.act(FRAMES[:3], mask) for mask in ([1, 0], np.array([False, True]))] == [5, 6]


@pytest.mark.parametrize(
    ("observation", "mask", "message"),
    [
        (FRAMES, None, r"has shape \(4, 2\); this agent takes \(2,\), or a stack of \(3, 2\)"),
        ((FRAMES[0], {}), None, r"only the observation: observation, info = env.reset\(\)"),
        ((FRAMES[0], 1.0, False, False, {}), None, r"only the observation.*env.step"),
        ([[0], [1, 2]], None, "no array"),
        ([0, np.nan], None, "NaN"),
        (["left", "up"], None, "must hold numbers"),
        ([None, 1], None, "must hold numbers"),
        (FRAMES[0], [0, 0], "allows nothing"),
        (FRAMES[0], [1, 1, 1], "must have 2 entries"),
    ],
)
def test_bad_input_is_named(policy, observation, mask, message):
    with pytest.raises(UserError, match=message):
        policy.act(observation, mask)


def test_a_batch_of_stacks_acts_as_each_would_and_leaves_the_memory_alone(policy):
    stacks = np.random.default_rng(1).normal(0, 9, (64, 3, 2))
    policy.act(FRAMES[0])
    before = policy.q_values(FRAMES[1])
    masks = np.array([[1, 1], [0, 1], [1, 0], [1, 1]] * 16)
    expected = [policy.act(stack, mask) for stack, mask in zip(stacks, masks, strict=True)]
    assert expected[1:3] == [6, 5] and policy.act_batch(stacks, masks).tolist() == expected
    assert policy.act_batch(list(stacks)).tolist() == [policy.act(stack) for stack in stacks]
    assert policy.act_batch(stacks[:2], [None, [0, 1]]).tolist() == expected[:2]
    assert policy.act_batch([]).shape == policy.act_batch(stacks[:0]).shape == (0,)
    np.testing.assert_array_equal(policy.q_values(FRAMES[1]), before)


@pytest.mark.parametrize(
    ("observations", "masks", "message"),
    [
        (FRAMES[:3], None, r"takes \(batch, 3, 2\), which is whole stacks"),
        (FRAMES[None, :3], [[1, 1], [1, 1]], "1 observations, but 2 action masks"),
        ([FRAMES[:3]] * 2, [[1, 1], [0, 0]], "row 1: the action mask allows nothing"),
        ([FRAMES[:3], FRAMES[:3] * np.nan], None, "NaN"),
        ((FRAMES[None, :3], {}), None, "only the observation"),
    ],
)
def test_a_bad_batch_is_named(policy, observations, masks, message):
    with pytest.raises(UserError, match=message):
        policy.act_batch(observations, masks)


def test_a_run_from_a_gpu_loads_on_the_cpu_and_disturbs_no_random_stream(tmp_path):
    start(tiny(tmp_path, total_steps=8))
    run = RunFolder(tmp_path)
    run.save_config(run.load_config() | {"device": "cuda:3", "precision": "bfloat16"})
    state = torch.get_rng_state()
    assert dqn.load(tmp_path, best=True).device.type == "cpu"
    assert torch.equal(torch.get_rng_state(), state)
    with pytest.raises(UserError, match="device='gpu' is impossible"):
        dqn.load(tmp_path, device="gpu")


def test_what_is_no_single_run_is_named(tmp_path):
    start(tiny(tmp_path / "group", total_steps=8, seeds=2))
    assert dqn.load(tmp_path / "group/seed_1").q_values(np.zeros(4)).shape == (2,)
    for path, message in (
        ("group", "several seeds.*seed_0"),
        ("group/seed_0/policy.pt", "is a file"),
        ("nowhere", "does not exist"),
        (".", "has no config.yaml"),
    ):
        with pytest.raises(UserError, match=message):
            dqn.load(tmp_path / path)
