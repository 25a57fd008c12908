"""A loss term that calls the online and the target network."""

import pytest
import torch
from harness import TINY, loop_of, settings

import dqn


class Online(dqn.LossTerm):
    def forward(self, batch, prediction):
        return prediction.network.q(batch.next_obs)[:, 0]


class Target(dqn.LossTerm):
    def forward(self, batch, prediction):
        return prediction.target_network.q(batch.next_obs)[:, 0]


class Ahead(dqn.LossTerm):
    """The features of the observation two steps on."""

    window_steps = 2

    def forward(self, batch, prediction):
        return prediction.network.features(batch.window.obs[:, -1])[:, 0]


def terms_after_training(*overrides, **changes):
    """The learner, a batch, and what each term makes of that."""
    terms = {t.__name__: {"_target_": f"{__name__}.{t.__name__}"} for t in (Online, Target, Ahead)}
    config = settings(*TINY, "torso.hidden=[8]", *overrides)
    loop = loop_of(config.changed(losses=terms, total_steps=120, **changes))
    loop.run()
    learner = loop.learner
    batch = learner.replay.sample().content.map_obs(learner.inputs)
    return learner, batch, learner.losses(batch, *learner.predict(batch), learner.targets(batch))


@pytest.mark.parametrize("seeds", [1, 2])
def test_a_term_gets_the_values_of_its_own_seeds_networks(seeds):
    learner, batch, terms = terms_after_training(seeds=seeds, scale_inputs=False)
    networks = learner.network, learner.target_network
    online, target = (network.values(batch.next_obs).q[:, 0] for network in networks)
    assert not torch.allclose(online, target)
    torch.testing.assert_close(terms["loss_Online"], online)
    torch.testing.assert_close(terms["loss_Target"], target)


def test_the_observations_of_a_window_are_standardized_as_the_others_are():
    learner, batch, terms = terms_after_training()
    features = learner.acting.call("with_features", batch.window.obs[:, 2])[1]
    torch.testing.assert_close(terms["loss_Ahead"], features[:, 0])
    torch.testing.assert_close(terms["loss_Online"], learner.acting.values(batch.next_obs).q[:, 0])


@pytest.mark.parametrize(("rule", "seeds"), [("double", 1), ("online", 1), ("online", 2)])
def test_gradients_flow_through_the_online_network_alone(rule, seeds):
    learner, _, terms = terms_after_training(f"target={rule}", seeds=seeds)
    assert not terms["loss_Target"].requires_grad
    gradients = torch.autograd.grad(terms["loss_Online"].sum(), list(learner.network.parameters()))
    assert any(gradient.any() for gradient in gradients)
