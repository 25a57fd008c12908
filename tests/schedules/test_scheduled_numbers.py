"""γ, n and any part's number take a schedule."""

import pytest
import torch
from harness import TINY, loop_of, settings
from torch import nn

from dqn.common.errors import UserError
from dqn.config.building.build import build_loop
from dqn.config.building.parts import build_env
from dqn.envs import Envs
from dqn.networks import ScalarHead
from dqn.objectives import LossTerm
from dqn.schedules import Clock, Scheduled

FALLING = {"start": 1, "end": 0}


class Pull(LossTerm):
    capturable = True

    def __init__(self, weight=1.0):
        super().__init__()
        self.weight = weight

    def forward(self, batch, prediction):
        return torch.ones_like(batch.reward) * self.weight


class OwnSchedule(Pull):
    def __init__(self, weight=1.0):
        super().__init__()
        self.own = Scheduled("own", weight)


class Halved(Pull):
    def __init__(self, weight=1.0):
        super().__init__(weight)
        self.half_weight = weight / 2


class Renamed(Pull):
    def __init__(self, strength=1.0):
        super().__init__(strength)


class Wide(Pull):
    def __init__(self, width=4):
        super().__init__()
        self.width, self.layer = width, nn.Linear(2, width)


class Stretched(ScalarHead):
    def __init__(self, features, readout, gain: float = 1.0):
        super().__init__(features, readout)
        self.gain = gain

    def forward(self, features):
        return super().forward(features) * self.gain


def node(kind, **arguments):
    return {"_target_": f"{__name__}.{kind.__name__}", **arguments}


def values(schedule, steps, **options):
    number = Scheduled("x", schedule, **options)
    return [number.at(Clock(1000, step)) for step in steps]


def test_a_geometric_schedule_moves_by_equal_factors():
    line = {"over": 100, "shape": "geometric"}
    assert values(line | {"start": 8, "end": 2}, (0, 50, 100, 500)) == pytest.approx([8, 4, 2, 2])
    gamma = values(line | {"start": 0.97, "end": 0.997}, (0, 25, 100), origin=1)
    assert gamma == pytest.approx([0.97, 1 - 0.03 * 0.1**0.25, 0.997])


def test_a_schedule_starts_again_while_a_whole_period_fits():
    line = FALLING | {"after": 20, "over": 100, "every": 200, "until": 819}
    steps = (0, 70, 219, 220, 270, 470, 620, 670)
    assert values(line, steps) == pytest.approx([1, 0.5, 0, 1, 0.5, 0.5, 0, 0])
    assert values(FALLING | {"every": 500}, (250, 500, 1000)) == pytest.approx([0.5, 1, 0])


def everything(**changes):
    parts = ("target=munchausen", "target_sync=soft", "replay=prioritized")
    typed = ("gamma={start: 0.5, end: 0.9}", "target.tau={start: 0.5, end: 0.1}")
    base = settings(*TINY, *parts, *typed)
    return base.changed(
        n_step={"start": 4, "end": 1, "shape": "geometric"},
        target_sync=base.target_sync | {"tau": {"start": 0.5, "end": 0.1}},
        replay=base.replay | {"alpha": FALLING},
        losses={"pull": node(Pull, weight=FALLING)},
        **changes,
    )


def built(config, say=print):
    envs = Envs(build_env(config), config.num_envs, range(config.seeds))
    return build_loop(config, envs, torch.device("cpu"), say=say)


def same_weights(*loops):
    first, second = (loop.learner.network.parameters() for loop in loops)
    return all(map(torch.equal, first, second))


@pytest.mark.parametrize("seeds", [1, 2])
@pytest.mark.slow
def test_schedules_reach_their_parts_inside_a_graph(seeds):
    config, said = everything(seeds=seeds), []
    assert (config.final_gamma, config.longest_n_step) == (0.9, 4)
    (eager := built(config.changed(cpu_graphs=False))).run()
    loop = built(config, said.append)
    while not loop.finished:
        loop.learner.averages.pop()
        share, before = loop.clock.steps / 400, loop.learner.updates
        loop.tick()
        if loop.learner.updates > before:
            assert loop.learner.averages.pop()["loss_pull"] == pytest.approx([1 - share] * seeds)
    assert not said and same_weights(loop, eager)
    assert float(loop.learner.rule.tau) == pytest.approx(0.5 - 0.4 * share)
    assert float(loop.learner.replay.reader.powers[1]) == pytest.approx(0.5 + 0.4 * share)
    logged = loop.learner.schedules()
    assert {"gamma", "n_step", "target.tau", "target_sync.tau", "alpha"} < logged.keys()
    assert logged["losses.pull.weight"] == pytest.approx(1 - share)


def test_a_run_with_schedules_resumes_exactly(tmp_path):
    whole = loop_of(everything())
    while whole.clock.steps < 200:
        whole.tick()
    torch.save(whole.state_dict(), tmp_path / "state")
    whole.run()
    resumed = loop_of(everything())
    resumed.load_state_dict(torch.load(tmp_path / "state"))
    resumed.run()
    assert same_weights(whole, resumed)


def test_a_term_may_hold_a_schedule_of_its_own():
    loop = loop_of(settings(*TINY).changed(losses={"x": node(OwnSchedule, weight=FALLING)}))
    loop.learner.prepare(Clock(400, 0))
    loop.learner.follow_schedules(Clock(400, 100))
    assert loop.learner.schedules()["own"] == 0.75


def test_a_moved_part_still_holds_the_tensor_of_its_schedule():
    number = Scheduled("x", FALLING)
    held = number.tensor
    nn.Sequential(number).double()
    number.advance(Clock(4, 1))
    assert (held.dtype, float(held)) == (torch.float64, 0.75)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"losses": {"x": node(Halved, weight=FALLING)}}, "Halved works out `half_weight`"),
        ({"losses": {"x": node(Renamed, strength=FALLING)}}, "Renamed works out `weight`"),
        ({"losses": {"x": node(Wide, width={"start": 2, "end": 3})}}, "works out `layer"),
        ({"head": node(Stretched, gain=FALLING)}, "a saved policy would not know"),
        ({"target": {"_target_": "dqn.targets.Munchausen", "tau": FALLING}}, "target.tau=0 is"),
        ({"replay": {"_target_": "dqn.replay.Uniform", "capacity": FALLING}}, "only a real number"),
        ({"optimizer": {"_target_": "torch.optim.Adam", "eps": FALLING}}, "Only lr_schedule"),
        ({"gamma": {"start": 0.5, "end": 1.5}}, "less than or equal to 1"),
        ({"gamma": {"start": 0.5, "end": 1, "shape": "geometric"}}, "neither reach nor cross 1"),
        ({"n_step": {"start": 3, "end": 1, "ovr": 5}}, "n_step.over"),
    ],
)
def test_a_schedule_that_cannot_work_is_refused(changes, message):
    with pytest.raises(UserError, match=message):
        loop_of(settings(*TINY).changed(**changes))
