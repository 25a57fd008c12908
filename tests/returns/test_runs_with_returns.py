"""`returns=lambda` and `returns=retrace` in whole runs."""

import numpy as np
import pytest
import torch
from harness import TINY, loop_of, settings
from logged_tasks import cartpole
from scripted import pictures
from small_mdps import learnt_q, on_mdp, part, swept_q

from dqn.common.errors import UserError
from dqn.config.building.build import build_loop
from dqn.config.building.parts import build_env
from dqn.envs import Envs
from dqn.replay import Needs

SHORT = (*TINY, "total_steps=160", "torso.hidden=[8]", "replay.capacity=80", "n_step=3")


def error_on_the_mdp(returns, rule, reference, epsilon=1.0, **changes):
    """The largest error, as a share of the range of values."""
    config = on_mdp(
        epsilon=epsilon,
        returns=part(f"returns.{returns}", lambda_=0.9),
        target=part(f"targets.{rule}"),
        **{"total_steps": 25_600, "num_envs": 256, "steps_per_update": 256, "batch_size": 256}
        | {"lr": 0.015, "n_step": 4, "cut_returns": False}
        | changes,
    )
    (loop := loop_of(config)).run()
    return np.abs(learnt_q(loop) - reference).max() / np.ptp(reference)


def test_retrace_finds_the_optimal_values_from_random_play_where_plain_lambda_does_not():
    assert error_on_the_mdp("Retrace", "Online", swept_q()) < 0.035
    assert error_on_the_mdp("Retrace", "Double", swept_q(), seeds=2) < 0.035
    assert error_on_the_mdp("Lambda", "Online", swept_q()) > 0.15


def test_lambda_finds_the_optimal_values_if_it_is_cut_and_sarsas_under_sarsa():
    assert error_on_the_mdp("Lambda", "Online", swept_q(), cut_returns=True) < 0.035
    assert error_on_the_mdp("Lambda", "Sarsa", swept_q(epsilon=0.5), epsilon=0.5) < 0.04


def test_retrace_finds_the_values_of_the_present_policy_from_the_play_of_an_older_one():
    epsilon = {"start": 1.0, "end": 0.3, "after": "70%", "over": 0}
    replay = {"replay": part("replay.Uniform", capacity=30_000), "lr": 0.1}
    arguments = "ExpectedSarsa", swept_q(epsilon=0.3), epsilon
    assert error_on_the_mdp("Retrace", *arguments, **replay) < 0.035
    assert error_on_the_mdp("Lambda", *arguments, **replay) > 0.08


def test_retrace_stores_the_chance_of_each_action():
    loop = loop_of(on_mdp(epsilon=0.5, returns=part("returns.Retrace"), n_step=2, num_envs=8))
    loop.learner.network.network.table.data[..., 1] = 1.0
    loop.tick()
    ring = loop.learner.ring
    chances = ring.data["extras.log_chance"][:8].exp()
    torch.testing.assert_close(chances, 0.25 + 0.5 * ring.data["action"][:8])
    assert len(chances.unique()) == 2


def built(config, spec=None, **options):
    envs = Envs(spec or build_env(config), config.num_envs, range(config.seeds))
    return build_loop(config, envs, torch.device("cpu"), **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent",
    [
        "returns=retrace target=munchausen head=categorical replay=prioritized seeds=2",
        "returns=retrace exploration=ensemble head=hl_gauss",
        "returns=lambda returns.lambda_={start:0.9,end:0.1} head=implicit exploration=noisy",
        "returns=retrace memory=gru sequence_length=4 burn_in=2 head=quantile",
    ],
)
def test_a_run_in_graphs_that_is_resumed_ends_as_an_eager_one(agent, tmp_path):
    config, said = settings(*SHORT, *agent.split()), []
    eager = built(config.changed(cpu_graphs=False))
    while eager.clock.steps < 100:
        eager.tick()
    torch.save(eager.state_dict(), tmp_path / "state")
    eager.run()
    resumed = built(config, say=said.append)
    resumed.load_state_dict(torch.load(tmp_path / "state"))
    updates = resumed.learner.updates
    resumed.run()
    assert not said and 0 < updates < resumed.learner.updates - 4
    assert all(map(torch.equal, *(loop.learner.network.parameters() for loop in (eager, resumed))))


@pytest.mark.parametrize(
    "agent",
    [
        "exploration=ensemble exploration.prior=0",
        "exploration=ensemble exploration.prior=0 head=categorical seeds=2",
        "memory=gru sequence_length=4 burn_in=2 head=quantile",
    ],
)
def test_with_a_lambda_of_one_the_target_is_the_n_step_return(agent):
    config = settings(*SHORT, "returns=lambda", "returns.lambda_=1", *agent.split())
    (loop := loop_of(config.changed(total_steps=100), pictures(side=6))).run()
    learner, reader = loop.learner, loop.learner.replay.reader
    rows = learner.replay.sampler.sample()[0].flatten()

    def target(target_of):
        batch = reader.read(rows).encoded(learner.inputs, learner.network, learner.target_network)
        return target_of(batch)

    blended = target(learner.targets)
    reader.plan(Needs())
    summed = target(lambda batch: learner.rule(batch, learner.estimates))
    torch.testing.assert_close(blended, summed)


def test_retrace_learns_from_demonstrations_which_have_no_chances():
    shown = ("experiment=demonstrations", "data.source=log.csv", "demonstrations.pretrain_steps=40")
    config = settings(*SHORT, *shown, "env=cartpole", "returns=retrace", "target=munchausen")
    (loop := built(config, log=cartpole())).run()
    batch = loop.learner.replay.draw().content
    chances = batch.extras["log_chance"].exp()
    assert chances[batch.demonstrated].min() == 1 > chances[~batch.demonstrated].min()
    assert all(weight.isfinite().all() for weight in loop.learner.network.parameters())


def test_returns_bring_their_own_n_step_and_refuse_a_single_step():
    config = settings("learner=tabular", "env=taxi", "returns=lambda")
    assert config.n_step == 8
    with pytest.raises(UserError, match="with n_step=1 it would change nothing"):
        loop_of(config.changed(n_step=1))
