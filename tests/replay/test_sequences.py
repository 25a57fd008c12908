"""What a recurrent learner replays, held against what it saw and computed when acting."""

import collections
import copy

import pytest
import torch
from harness import loop_of, settings

from dqn.replay import Sampler

SMALL = (
    *("env=gym", "env.id=memory_parts:Noise", "memory=gru", "memory.size=6", "torso.hidden=[8]"),
    *("total_steps=360", "num_envs=3", "batch_size=10", "steps_per_update=10", "warmup_steps=0"),
    *("scale_inputs=false", "scale_values=false", "exploration=epsilon_greedy", "gamma=0.5"),
)
REPLAYED = (*SMALL, "sequence_length=5", "burn_in=3", "n_step=3")
ROLLED_OUT = (*SMALL, "learner=pqn", "learner.rollout_steps=15")
Seen = collections.namedtuple("Seen", "tick env q action reward terminal last")


def frozen(*overrides, **changes):
    """A loop whose network never changes, and each step's record under its newest frame."""
    loop = loop_of(settings(*overrides).changed(lr=0, **changes))
    learner, seen = loop.learner, {}
    for network in (learner.network, learner.acting, learner.target_network):
        network.network.memory.reward_scale.eval().parts[0].gain.fill_(0.7)
    store = learner.store

    def recording(step, action, values, *rest):
        for env, frame in enumerate(step.frames[0]):
            columns = values.q, action, step.reward, step.discount == 0, step.last
            seen[key(frame)] = Seen(loop.clock.ticks, env, *(x[env].clone() for x in columns))
        store(step, action, values, *rest)

    learner.store = recording
    return loop, seen


def key(inputs):
    return tuple(inputs[-3:].tolist())


def batches_of(loop):
    """Runs the loop, and gives each batch with its weights."""
    batches, fit = [], loop.learner.fit

    def keeping(batch, target, weights):
        batches.append((batch, weights))
        return fit(batch, target, weights)

    loop.learner.fit = keeping
    loop.run()
    return batches


def records(seen, obs):
    return [seen[key(row)] for row in obs.inputs]


CASES = {
    "uniform": (*REPLAYED, "replay.capacity=30"),
    "seeds and stacks": (*REPLAYED, "replay.capacity=30", "seeds=2", "env.frame_stack=3"),
    "prioritized": (*REPLAYED, "replay=prioritized", "replay.capacity=40", "clip_rewards=true"),
    "long burn-in": (*SMALL, "replay=rank", "replay.capacity=9", "sequence_length=2", "burn_in=7"),
    "own cell": (*REPLAYED, "replay=none", "memory._target_=memory_parts.LSTM"),
    "pqn": ROLLED_OUT,
    "pqn with seeds": (*ROLLED_OUT, "seeds=2"),
    "pqn with a term": (*ROLLED_OUT, "+losses.next._target_=memory_parts.NextObservation"),
}


@pytest.mark.slow
@pytest.mark.parametrize("overrides", CASES.values(), ids=CASES)
def test_replayed_values_are_those_seen_when_acting(overrides):
    loop, seen = frozen(*overrides, encoder={"_target_": "dqn.networks.Encoder", "rescale": False})
    learner, batches = loop.learner, batches_of(loop)
    assert len(batches) > 20
    assert loop.clock.ticks > 3 * learner.ring.length  # It has wrapped.
    # PQN's targets are made already, so it reads the next observations only for a loss term.
    reads_next = "learner=pqn" not in overrides or learner.losses
    for batch, weights in batches:
        for network in (learner.acting, learner.target_network):
            for obs in (batch.obs, batch.next_obs) if reads_next else (batch.obs,):
                acted = torch.stack([record.q for record in records(seen, obs)])
                torch.testing.assert_close(network.values(obs).q, acted)
        now = records(seen, batch.obs)
        assert batch.action.tolist() == [record.action for record in now]
        assert (weights > 0).tolist() == [not record.last for record in now]
        owners = [record.env // learner.ring.envs for record in now]
        assert owners == sorted(owners) and len(set(owners)) == learner.ring.members


def test_returns_within_a_sequence_end_with_their_episode():
    loop, seen = frozen(*REPLAYED, "replay.capacity=30", "cut_returns=false")
    batches = batches_of(loop)
    steps = {(record.tick, record.env): record for record in seen.values()}
    for batch, _ in batches:
        pairs = zip(records(seen, batch.obs), records(seen, batch.next_obs), strict=True)
        for row, (now, then) in enumerate(pairs):
            if now.last:
                continue
            total = 0
            for ahead in (1, 2, 3):
                step = steps[now.tick + ahead, now.env]
                total += 0.5 ** (ahead - 1) * step.reward.item()
                if step.last:
                    break
            assert then is step
            assert batch.reward[row] == pytest.approx(total, abs=1e-5)
            assert batch.discount[row] == (0 if step.terminal else 0.5**ahead)


def test_without_replay_each_transition_is_learnt_once_and_no_burn_in_counts():
    loop, seen = frozen(*REPLAYED, "replay=none", steps_per_update=15)
    learnt = [(r.tick, r.env) for batch, _ in batches_of(loop) for r in records(seen, batch.obs)]
    assert len(learnt) > 0.9 * len(seen)
    assert learnt == [(3 + row // 15 * 5 + row % 5, row // 5 % 3) for row in range(len(learnt))]


def test_the_target_network_unrolls_with_its_own_weights():
    loop, _ = frozen(*REPLAYED, "target_sync.period=100000")
    learner = loop.learner
    while learner.updates < 2:
        loop.tick()
    learner.target_network.network.memory.cell.recurrent.mul_(3)
    twin = copy.deepcopy(learner.target_network)
    twin.network.is_target = False
    raw = learner.replay.draw().content
    after = raw.encoded(learner.encoder, learner.network, learner.target_network).next_obs
    _, features = twin.call("unroll", learner.encoder(raw.stacks), raw.context)
    sequences = features.unflatten(0, raw.context.first.shape)
    wanted = twin.network.head(sequences[torch.arange(10) // 5, raw.batch.next_obs]).squeeze(-1)
    torch.testing.assert_close(learner.estimates.target(after).q, wanted)
    assert not torch.allclose(learner.estimates.online(after).q, wanted, atol=1e-3)


class Listening(Sampler):
    """Draws the newest sequence of each env."""

    def admit(self, new, expired):
        self.newest = new.rows

    def sample(self):
        return self.newest, torch.tensor([[1, 0.5, 0.25]])

    def reprioritize(self, rows, priorities):
        self.heard = rows, priorities


def test_a_sequence_has_one_weight_and_a_priority_of_mostly_its_largest_error():
    loop, _ = frozen(*REPLAYED, batch_size=15, replay={"_target_": f"{__name__}.Listening"})
    loop.run()
    sampler = loop.learner.replay.sampler
    rows, weights = sampler.sample()
    last = loop.learner.ring.data["last"]
    last[rows] = False
    last[rows[0, -1]] = True
    weights = sampler.sample()[1]
    assert weights.view(3, 5).tolist() == [[1] * 5, [0.5] * 5, [0.25] * 4 + [0]]
    errors = torch.tensor([[1.0, 1, 1, 1, 1], [0, 10, 0, 0, 0], [1, 2, 3, 2, 99]])
    sampler.reprioritize(rows, errors.view(1, -1))
    drawn, priorities = sampler.sampler.heard
    assert torch.equal(drawn, sampler.sampler.newest)
    assert priorities[0].tolist() == pytest.approx([1, 9.2, 2.9])
