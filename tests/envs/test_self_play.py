"""Self-play against the exact minimax values of a small game."""

import numpy as np
import pytest
import torch
from harness import loop_of, settings
from small_games import STONES, Nim, minimax

from dqn.acting import QFunction
from dqn.envs import Envs, TwoPlayerEnv
from dqn.replay import Steps

GAMMA = 0.9
NIM = ("env=two_player", "env.id=small_games:Nim", f"gamma={GAMMA}", "num_envs=32")
DEEP = (
    *("total_steps=8000", "batch_size=64", "steps_per_update=24", "warmup_steps=200", "lr=0.01"),
    *("torso.hidden=[32]", "target_sync.period=150", "exploration.epsilon.end=0.5"),
    *("replay.capacity=2000", "torso.layer_norm=true"),
)
TABLE = ("learner=tabular", "total_steps=6000", "exploration.epsilon.end=0.5", "lr=0.9")


def largest_error(loop, again=True):
    """Of any seed's value of any legal move."""
    loop.run()
    learner, seeds = loop.learner, loop.learner.network.size
    piles = torch.arange(1, STONES + 1).repeat(seeds).unsqueeze(1)
    masks = (torch.arange(3) < piles).to(torch.uint8).unsqueeze(1)
    fields = (masks, piles) if loop.envs.spaces.mask_in_observation else (piles,)
    with torch.no_grad():
        values = QFunction(learner.encoder, learner.network.view(noisy=False))(fields).numpy()
    return max(
        np.abs(row[:pile] - minimax(pile, again, GAMMA)).max()
        for pile, row in zip(piles.flatten().tolist(), values, strict=True)
    )


def test_the_reference_has_hand_worked_values():
    # From 4: one stone leaves 3, which the other wins for 0.75; two leave 2, worth 1.125; and three
    # cost 0.25, but keep the turn for the last stone.
    assert minimax(3, True, 1.0) == [-1.125, -0.875, 0.75]
    assert minimax(4, True, 1.0) == [-0.75, -1.0, 0.75]
    assert minimax(4, False, 0.5) == [-0.5, -0.5, -0.5]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_step_gives_the_movers_reward_and_says_whether_the_turn_passed(workers):
    envs = Envs(TwoPlayerEnv(Nim, {"stones": 7}, workers=workers), 2)
    assert not envs.reset(0).passed.any()
    steps = []
    for action in (1, 2, 1):  # Ann takes two; Bob three, and then the last two.
        envs.send(np.full(2, action))
        steps.append(envs.recv())
    envs.close()
    assert [step.reward[1] for step in steps] == [0.125, -0.25, 1.125]
    assert [step.score[1] for step in steps] == [0.125, 0.25, -1.125]
    assert [step.passed[1] for step in steps[:2]] == [True, False]
    assert [step.terminated[1] for step in steps] == [False, False, True]
    assert steps[1].mask[1].tolist() == [True, True, False]


def test_a_training_episode_is_logged_with_the_first_players_return():
    loop = loop_of(
        settings(*NIM, *TABLE, "+env.kwargs={again: false, stones: 4}", "total_steps=500")
    )
    episodes = loop.run()
    assert {episode.length % 2 for episode in episodes} == {0, 1}
    assert all(episode.total_reward == (1 if episode.length % 2 else -1) for episode in episodes)


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        ("+env.kwargs.again=false",),
        ("+env.kwargs.mask_in=info", "seeds=2"),
        ("n_step=3", "replay=prioritized", "replay.capacity=500", "target=double"),
        ("env.max_episode_steps=2", "n_step=3"),  # A cut game is valued from the next mover's view.
    ],
    ids=" ".join,
)
def test_a_table_finds_the_minimax_values(changes):
    loop = loop_of(settings(*NIM, *TABLE, *changes), cpu_graphs=True)
    assert largest_error(loop, again="again" not in changes[0]) < 0.005


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        ("n_step=1", "seeds=2"),
        ("n_step=4", "head=categorical", "replay=prioritized"),
        ("head=quantile", "head.quantiles=8", "target=network"),
        ("head=logistic", "head.low=auto", "head.high=auto", "replay=rank"),
    ],
    ids=" ".join,
)
def test_a_network_finds_the_minimax_values(changes):
    assert largest_error(loop_of(settings(*NIM, *DEEP, *changes), cpu_graphs=True)) < 0.1


def test_pqn_finds_the_minimax_values_once_it_has_stopped_exploring():
    pqn = ("learner=pqn", "learner.rollout_steps=128", "total_steps=12000", "torso.hidden=[32]")
    cadence = ("batch_size=64", "steps_per_update=32", "lr=0.01", "exploration.epsilon.end=1")
    config = settings(*NIM, *pqn, *cadence, "learner.lambda_=0")
    assert largest_error(loop_of(config, cpu_graphs=True)) < 0.1


def test_pqns_whole_returns_change_sign_with_the_turn():
    pqn = ("learner=pqn", "learner.rollout_steps=512", "learner.lambda_=1", "total_steps=200")
    loop = loop_of(settings(*NIM, *pqn, "+env.kwargs={again: false, stones: 4}", "gamma=1"))
    loop.run()
    learner = loop.learner
    ring = learner.ring
    rollout = Steps(ring, ring.around(torch.arange(ring.width), 0, learner.rollouts.ticks + 1))
    assert ring.ticks <= ring.length
    targets = learner._returns(rollout).values.view(ring.width, -1)[:, 0]
    moves = (rollout["discount"] == 0).int().argmax(1)  # of each env's first game
    assert set(moves.tolist()) >= {2, 3}
    assert targets.tolist() == [1 if count % 2 else -1 for count in moves.tolist()]


@pytest.mark.parametrize("part", ["exploration=ensemble", "head=implicit", "target=munchausen"])
def test_other_parts_learn_to_win_at_once(part):
    short = ("total_steps=1500", "batch_size=32", "steps_per_update=16", "torso.hidden=[32]")
    loop = loop_of(settings(*NIM, *short, "lr=0.01", "+env.kwargs.again=false", part))
    loop.run()
    piles = torch.tensor([[2], [3]])
    stacks = (torch.arange(3) < piles).to(torch.uint8).unsqueeze(1), piles
    with torch.no_grad():
        values = QFunction(loop.learner.encoder, loop.learner.network.view(noisy=False))(stacks)
    # Taking one stone leaves the win to the other player.
    assert (values[:, 0] < 0).all()
    assert min(values[0, 1], values[1, 2]) > 0.5
