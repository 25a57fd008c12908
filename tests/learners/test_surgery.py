"""What a callback does to a network takes effect everywhere, or is refused."""

import copy

import pytest
import torch
from harness import TINY, loop_of, settings
from torch import nn

import dqn
from dqn.api.running.launch import start
from dqn.common.errors import UserError
from dqn.networks import MLP, ScalarHead
from dqn.networks.population import CannotBatch
from dqn.training.graphs import runner
from dqn.training.live_run import LiveRun
from dqn.training.loop import Loop
from dqn.training.trainer import train

SMALL = (
    *("total_steps=160", "num_envs=4", "batch_size=8", "steps_per_update=4", "warmup_steps=40"),
    *("torso=mlp", "torso.hidden=[8]", "target_sync=soft", "lr=0.01"),
)
both = pytest.mark.parametrize("seeds", [1, 3])


class At(dqn.Callback):
    def __init__(self, action, updates=(10,)):
        self.action, self.updates = action, updates

    def on_update(self, run):
        if run.updates in self.updates:
            self.action(run.learner)


def live(*callbacks, graphs=False, options=(), **changes):
    loop = loop_of(settings(*SMALL, *options).changed(**changes))
    if graphs:
        loop = Loop(loop.envs, loop.learner, loop.clock.total_steps, cpu_graphs=True)
    return LiveRun(loop, {f"own{index}": each for index, each in enumerate(callbacks)})


def trained(*callbacks, **changes):
    train(run := live(*callbacks, **changes))
    return run.learner


def state(learner):
    saved = learner.state_dict()
    return copy.deepcopy({name: saved[name] for name in ("network", "target_network", "optimizer")})


def assert_equal(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def each_member(change):
    return lambda learner: [change(network) for network in learner.network.members()]


def shrink_in_place(network):
    for weight in network.parameters():
        weight.detach().mul_(0.9)


def shrink_by_data(network):
    for weight in network.parameters():
        weight.data = 0.9 * weight.data


def constant_layer():
    layer = nn.Linear(4, 8)
    nn.init.constant_(layer.weight, 0.25)
    return layer


@both
def test_assigning_to_data_is_the_same_as_a_change_in_place(seeds):
    by_data, in_place = (
        state(trained(At(each_member(change), range(5, 25)), seeds=seeds, graphs=True))
        for change in (shrink_by_data, shrink_in_place)
    )
    assert_equal(by_data, in_place)
    untouched = state(trained(seeds=seeds))["target_network"]["network.torso.1.weight"]
    assert not by_data["target_network"]["network.torso.1.weight"].equal(untouched)


def test_assigning_to_the_data_of_a_table_reaches_its_learner():
    def table(change):
        config = settings("env=frozen_lake", "learner=tabular", "total_steps=200", "num_envs=4")
        loop = loop_of(config.changed(network=config.network | {"initial": 1.0}))
        train(LiveRun(loop, {"own": At(each_member(change))}))
        return loop.learner.network.weights(0)

    assert_equal(table(shrink_by_data), table(shrink_in_place))


@both
def test_a_new_layer_acts_is_the_targets_and_is_trained_from_scratch(seeds):
    layers, seen = [constant_layer() for _ in range(seeds)], []

    def replace(learner):
        for network, layer in zip(learner.network.members(), layers, strict=True):
            network.torso[1] = layer

    def look(learner):
        copies = learner.network, learner.acting, learner.target_network
        seen.extend((each.network.torso[1].weight == 0.25).all() for each in copies)
        moments = learner.optimizer.inner.state.get(learner.network.network.torso[1].weight)
        seen.append(not moments or not moments["exp_avg_sq"].any())

    learner = trained(At(replace), At(look), seeds=seeds, graphs=True)
    assert len(seen) == 4
    assert all(seen)
    for seed, layer in enumerate(layers):
        assert (layer.weight != 0.25).any()
        assert_equal(layer.weight.detach(), learner.acting.weights(seed)["torso.1.weight"])


def test_one_seed_can_take_anothers_layer_and_the_rest_go_on_as_they_were():
    def take(learner):
        first, second, _ = learner.network.members()
        second.torso = first.torso

    run = live(seeds=3)
    run.loop.run()
    before = state(run.learner)
    with run.learner.surgery.lent():
        take(run.learner)
    after, name = state(run.learner), "network.torso.1.weight"
    assert_equal(after["network"][name], before["network"][name][[0, 0, 2]])
    kept = torch.tensor([1.0, 0, 1]).view(3, 1, 1)
    assert_equal(after["optimizer"][0]["exp_avg"], before["optimizer"][0]["exp_avg"] * kept)


@both
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda net: net.torso.__setitem__(-1, nn.Tanh()), "from ReLU.* to Tanh"),
        (lambda net: net.torso.append(nn.Linear(8, 8)), "from nothing to Linear"),
        (lambda net: setattr(net.torso[1].bias, "data", torch.zeros(9)), r"torso.1.bias .*\[9\]"),
    ],
)
def test_another_build_is_refused_and_the_run_can_still_be_loaded(seeds, change, message):
    with pytest.raises(UserError, match=message):
        train(run := live(At(each_member(change)), seeds=seeds))
    (other := live(seeds=seeds)).load_state_dict(run.state_dict())
    assert_equal(state(other.learner), state(run.learner))


@both
def test_a_frozen_layer_stays_as_it_is_also_after_a_resume(seeds):
    seen = []

    def freeze(network):
        seen.append(network.torso.requires_grad_(False)[1].weight.clone())

    train(run := live(At(each_member(freeze)), seeds=seeds, graphs=True))
    (resumed := live(seeds=seeds, total_steps=240)).load_state_dict(run.state_dict())
    train(resumed)
    for seed, weight in enumerate(seen):
        assert_equal(resumed.learner.network.weights(seed)["torso.1.weight"], weight)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda nets: nets[1].torso.register_forward_hook(print), "left a hook"),
        (lambda nets: nets[1].torso[1].weight.register_hook(print), "left a hook"),
        (lambda nets: nets[0].torso.requires_grad_(False), "some seeds only"),
        (lambda nets: setattr(nets[0].head, "kappa", 2.0), "set head.kappa"),
        (lambda nets: nets[0].head.taus.mul_(2), "buffer head.taus"),
    ],
)
def test_what_batched_seeds_cannot_do_is_refused(change, message):
    callback = At(lambda learner: change(learner.network.members()))
    with pytest.raises(UserError, match=message):
        trained(callback, seeds=3, options=["head=quantile"])


def test_a_hook_on_a_lone_seed_fires_in_training():
    fired = []
    hook = each_member(lambda net: net.torso.register_forward_hook(lambda *_: fired.append(1)))
    assert trained(At(hook), graphs=True).updates - 10 == len(fired)


def test_a_weight_that_the_optimizer_never_had_cannot_be_unfrozen():
    unfreeze = At(each_member(lambda net: net.requires_grad_(True)))
    with pytest.raises(UserError, match="frozen when the run began"):
        trained(unfreeze, options=["exploration=noisy", "exploration.last_bias=false"])


def with_statistics(input_shape):
    return nn.Sequential(nn.Linear(input_shape[0], 8), nn.BatchNorm1d(8), nn.Dropout(0.2))


class Measure(dqn.Callback):
    def on_start(self, run):
        self.networks, self.figures = run.learner.network.members(), []

    def on_update(self, run):
        obs = run.learner.inputs(run.learner.replay.draw().content.obs)
        run.learner.acting.values(obs)
        for network in self.networks:
            with torch.no_grad(), network.torso.register_forward_hook(lambda *_: None):
                network.features(torch.randn(5, 4))
            self.figures.append(network.torso[0].weight.grad.norm())
            network(obs).sum().backward()
            network.eval()


@both
def test_measuring_never_changes_a_run(seeds):
    torso = {"_target_": f"{__name__}.with_statistics"}
    given = {"seeds": seeds, "torso": torso, "options": ["exploration=noisy"]}
    assert_equal(state(trained(measure := Measure(), **given)), state(trained(**given)))
    assert min(measure.figures[-seeds:]) > 0


def test_each_call_of_a_callback_draws_other_numbers():
    draws = []
    trained(*[At(lambda learner: draws.append(torch.rand(()).item()), range(10))] * 2)
    assert len(set(draws)) == len(draws) == 18


@both
def test_a_reset_blends_every_copy_with_a_draw_of_its_own(seeds):
    learner = trained(seeds=seeds)
    before = state(learner)
    learner.reset_layers("torso.1", keep=0.5, add=2, new=constant_layer)
    learner.reset_layers("head")
    after, last = state(learner), "network.head.readout.streams.0.weight"
    for name in ("network", "target_network"):
        old, new = before[name], after[name]
        assert_equal(new["network.torso.1.weight"], old["network.torso.1.weight"] / 2 + 0.5)
        assert_equal(new["network.head.scale.unit"], old["network.head.scale.unit"])
        assert 0 < new[last].abs().max() <= 8**-0.5 < (new[last] - old[last]).abs().max() * 2
    draws = torch.stack([after[name][last] for name in ("network", "target_network")])
    assert len(draws.view(2 * seeds, -1).unique(dim=0)) == 2 * seeds
    weights = dict(learner.network.network.named_parameters())
    remembered = {name for name, x in weights.items() if x in learner.optimizer.inner.state}
    assert remembered == {name for name in weights if not name.startswith(("torso.1", "head"))}


@pytest.mark.parametrize(("seeds", "optimizer"), [(1, "Adam"), (3, "Adam"), (1, "Adagrad")])
def test_resets_are_the_same_in_a_graph_and_across_a_resume(seeds, optimizer, monkeypatch):
    monkeypatch.setattr(runner, "PAUSE", 2)
    reset = At(lambda learner: learner.reset_layers("torso", "head", keep=0.3), (8, 20))
    given = {"seeds": seeds, "optimizer": {"_target_": f"torch.optim.{optimizer}"}}
    saved = []

    class Save(dqn.Callback):
        def on_tick(self, run):
            if run.updates == 8 and not saved:
                saved.append(copy.deepcopy(run.state_dict()))

    whole = state(trained(reset, Save(), graphs=True, **given))
    (resumed := live(reset, **given)).load_state_dict(saved[0])
    train(resumed)
    assert_equal(state(resumed.learner), whole)


def test_a_resume_with_other_callbacks_keeps_the_resets_and_saves_the_acting_target(tmp_path):
    class Keep(dqn.Callback):
        def on_training_end(self, run):
            self.target, self.state = run.learner.target_network.weights(0), run.state_dict()

    resets = {"_target_": "dqn.training.callbacks.resets.Resets", "every": 100}
    options = (*TINY, "total_steps=160", "+learner.act_with_target=true")
    start(settings(*options).changed(run_dir=str(tmp_path), callbacks={"resets": resets}))
    dqn.resume(tmp_path, total_steps=300, callbacks=[keep := Keep()])
    assert keep.state["callbacks"]["resets"] == {"cycle": 2}
    assert_equal(torch.load(tmp_path / "policy.pt")["weights"], keep.target)


def test_a_reset_refuses_a_wrong_name_or_layer():
    learner = live().learner
    with pytest.raises(UserError, match="Did you mean 'torso'"):
        learner.reset_layers("torsoo")
    with pytest.raises(UserError, match=r"torso.1 cannot change from Linear"):
        learner.reset_layers("torso.1", new=lambda: nn.Linear(4, 9))


class Averaging(ScalarHead):
    def __init__(self, features, readout, persistent):
        super().__init__(features, readout)
        self.size = nn.Buffer(torch.ones(()), persistent=persistent)

    def loss(self, outputs, target):
        self.size.lerp_(target.mean().abs().mean(), 0.1)
        return super().loss(outputs, target) / self.size


class Projecting(MLP):
    def __init__(self, input_shape):
        super().__init__(input_shape)
        self.matrix = nn.Buffer(torch.randn(4, 4), persistent=False)


class Centring(MLP):
    def __init__(self, input_shape):
        super().__init__(input_shape)
        self.mean = nn.Buffer(torch.zeros(input_shape))

    def forward(self, inputs):
        self.mean = self.mean.lerp(inputs.mean(0), 0.1)
        return super().forward(inputs - self.mean)


@pytest.mark.parametrize(
    ("part", "reason"),
    [
        ({"head": {"_target_": f"{__name__}.Averaging", "persistent": True}}, "uses its `size`"),
        ({"head": {"_target_": f"{__name__}.Averaging", "persistent": False}}, "head.size changes"),
        ({"torso": {"_target_": f"{__name__}.Projecting"}}, "torso.matrix differs"),
        ({"torso": {"_target_": f"{__name__}.Centring"}}, "assigns to a buffer"),
    ],
)
def test_seeds_that_would_share_a_buffer_are_not_batched(part, reason):
    with pytest.raises(CannotBatch, match=reason):
        live(seeds=3, **part)


class Reassigning(Averaging):
    capturable = True

    def loss(self, outputs, target):
        self.size = self.size.lerp(target.mean().abs().mean(), 0.1)
        return ScalarHead.loss(self, outputs, target) / self.size


def test_a_buffer_that_a_head_assigns_anew_reaches_the_other_copies():
    assigned, in_place = (
        trained(head={"_target_": f"{__name__}.{name}", "persistent": True}, graphs=True)
        for name in ("Reassigning", "Averaging")
    )
    assert_equal(state(assigned), state(in_place))
    assert assigned.acting.network.head.size == in_place.network.network.head.size != 1
