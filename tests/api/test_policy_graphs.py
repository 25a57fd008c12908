"""A policy that is asked often runs as a graph, and nobody can tell but by its speed."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from test_policy_threads import stacking

from dqn.acting import Stepper
from dqn.training.graphs.proof import UndoLog

OBSERVATIONS = np.random.default_rng(0).normal(size=(60, 2)).astype(np.float32)


def warmed(*arguments):
    policy = stacking(*arguments)
    for obs in OBSERVATIONS:
        policy.act(obs)
    return policy


def eager(policy, obs):
    return policy.q_function((torch.from_numpy(obs)[None, None],))[0].numpy()


@pytest.mark.parametrize("arguments", [(1,), (3,), (1, "memory=gru"), (2, "head=categorical")])
def test_a_graph_gives_the_values_of_the_network_without_running_its_python(arguments, monkeypatch):
    policy = warmed(*arguments)
    stepper, expected = Stepper(policy.q_function, policy.spaces, 1, policy.device), []
    for at, obs in enumerate(OBSERVATIONS):
        expected.append(stepper.values([obs[None]], np.array([at == 0]), obs[:1]))
        stepper.advance(expected[-1].argmax(1))
    monkeypatch.delattr(type(policy.q_function), "see")
    policy.reset()
    found = []
    for obs in OBSERVATIONS:
        found.append(policy.q_values(obs, reward=obs[0]))
        assert policy.act(obs, reward=obs[0]) == found[-1].argmax()
    np.testing.assert_array_equal(found, np.concatenate(expected))


def test_it_follows_changed_weights_and_hooks_and_a_copy_keeps_its_own():
    policy, obs, calls = warmed(1), OBSERVATIONS[0], []
    before, twin = policy.q_values(obs), copy.deepcopy(policy)
    for weight in policy.q_function.parameters():
        weight.mul_(1.5)
    np.testing.assert_array_equal(policy.q_values(obs), eager(policy, obs))
    np.testing.assert_array_equal(twin.q_values(obs), before)
    assert (before != policy.q_values(obs)).all()
    policy.q_function.network.network.torso.register_forward_hook(lambda *_: calls.append(1))
    policy.act(obs)
    assert calls == [1]


def test_threads_get_the_values_of_their_own_observations():
    policy = stacking(1)
    expected = [eager(policy, obs) for obs in OBSERVATIONS]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(policy.q_values, np.tile(OBSERVATIONS, (10, 1))))
    np.testing.assert_array_equal(found, expected * 10)


def test_it_may_be_recorded_in_inference_mode_and_used_outside():
    policy = stacking(1)
    with torch.inference_mode():
        inside = [policy.act(obs) for obs in OBSERVATIONS[:32]]
    assert [policy.act(obs) for obs in OBSERVATIONS[:32]] == inside


def test_recording_a_graph_takes_back_nothing_that_another_thread_does_meanwhile(monkeypatch):
    policy, draws = stacking(1), []
    weight = next(policy.q_function.parameters())
    start, disproves = weight.clone(), UndoLog.disproves

    def meanwhile():
        draws.append(torch.rand(()).item())
        weight.add_(1)

    def interrupted(log, launch, tolerance):
        return disproves(log, lambda: [launch(), meanwhile()], tolerance)

    monkeypatch.setattr(UndoLog, "disproves", interrupted)
    for obs in OBSERVATIONS:
        policy.act(obs)
    assert len(draws) == 1 and torch.rand(()).item() != draws[0]
    assert weight.equal(start + 1)
