import gymnasium
import pytest
import torch
from goal_envs import Lawful
from harness import TINY, loop_of, settings

from dqn.api.running.launch import start

TAXI = ("env=gym", "env.id=Taxi-v4", "env.wrappers=[goal_envs.Lawful]", "env.workers=0")


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent", ["learner=deep", "exploration=boltzmann", "exploration=noisy", "learner=tabular"]
)
def test_no_illegal_action_is_taken_in_training_or_evaluation(agent, tmp_path):
    before = Lawful.steps
    config = settings(*TINY, *TAXI, "eval.epsilon=0.3", agent)
    [summary] = start(config.changed(run_dir=str(tmp_path), total_steps=800))
    assert summary["updates"] > 50
    assert Lawful.steps - before >= 800 + 2 * 30


def test_with_masks_off_one_is(tmp_path):
    config = settings(*TINY, *TAXI, "env.action_mask=false")
    with pytest.raises(AssertionError, match="an illegal action"):
        start(config.changed(run_dir=str(tmp_path)))


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["online", "network", "double", "expected_sarsa", "munchausen"])
def test_no_target_rests_on_an_illegal_action(rule):
    loop = loop_of(settings(*TINY, *TAXI, f"target={rule}", "replay=uniform", "batch_size=64"))
    loop.run()
    learner, taxi = loop.learner, gymnasium.make("Taxi-v4").unwrapped
    raw = learner.replay.draw().content
    batch = raw._replace(obs=learner.encoder(raw.obs), next_obs=learner.encoder(raw.next_obs))
    legal = [taxi.action_mask(state).tolist() for state in raw.next_obs[0].view(-1).tolist()]
    assert raw.next_mask.int().tolist() == legal

    def targets(bonus, flags):
        def raised(values_of):
            def values(inputs):
                values = values_of(inputs)
                extra = bonus * flags if inputs is batch.next_obs else 0 * flags
                outputs = values.outputs + extra.view_as(values.outputs)
                return type(values)(values.head, outputs)

            return values

        honest = learner.estimates
        estimates = honest._replace(online=raised(honest.online), target=raised(honest.target))
        with torch.no_grad():
            return learner.rule(batch, estimates).mean()

    assert torch.equal(targets(1000, ~raw.next_mask), targets(0, ~raw.next_mask))
    assert (targets(1000, raw.next_mask) > targets(0, raw.next_mask)).all()
