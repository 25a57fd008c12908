import numpy as np
import pytest
import torch
from harness import TINY, loop_of, settings
from scripted import counting, number_spaces, reader_of, ring_of, tick

from dqn.acting import State, Timestep
from dqn.common.errors import UserError
from dqn.envs import AtariEnv
from dqn.replay import Cadence, Ring, Uniform


def target_of(ring, row, q):
    batch = reader_of(ring, gamma=0.5).read(torch.tensor([row]))
    return (batch.reward + batch.discount * q(batch.next_obs[0].item())).item()


@pytest.mark.parametrize(("ending", "expected"), [("last", 6), ("terminal", 1)])
def test_a_time_limit_bootstraps_from_the_true_last_observation(ending, expected):
    ticks = [tick(0, first=True), tick(10, 1, **{ending: True}), tick(100, first=True)]
    assert target_of(ring_of(ticks), 0, q=lambda obs: obs) == expected


@pytest.mark.parametrize(("ending", "expected"), [("last", 4), ("terminal", 2)])
def test_a_short_window_stops_at_the_end_and_is_discounted_by_its_own_length(ending, expected):
    ticks = [tick(0), tick(1, 1), tick(2, 2, **{ending: True}), tick(0, 100), tick(1, 100)]
    assert target_of(ring_of(ticks, lookahead=3), 0, q=lambda obs: 8) == expected


def test_no_window_crosses_the_write_position():
    sampler = Uniform()
    sampler.plan(Cadence(batch_size=500), envs=1)
    ticks = [tick(t, reward=t - 1) for t in range(13)]  # the move from t pays t
    ring = ring_of(ticks, capacity=8, sampler=sampler, lookahead=3)
    batch = reader_of(ring, gamma=1).read(sampler.sample()[0][0])
    t = batch.obs[0].flatten()
    assert set(t.tolist()) == set(range(2, 10))
    assert torch.equal(batch.reward, 3 * t + 3)


def test_stacks_never_mix_episodes():
    ticks = [tick(1, first=True), tick(1), tick(1, last=True), tick(2, first=True), tick(2)]
    (stacks,) = ring_of(ticks, stack=3).stacks(torch.arange(5))
    assert stacks.squeeze(-1).tolist() == [[0, 0, 1], [0, 1, 1], [1, 1, 1], [0, 0, 2], [0, 2, 2]]


@pytest.mark.parametrize("replay", ["uniform", "prioritized", "rank"])
def test_a_reset_is_never_a_transition(replay):
    config = settings(*TINY, f"replay={replay}", "replay.capacity=30")
    loop = loop_of(config.changed(num_envs=2, n_step=1, batch_size=200), counting(2, 3))
    loop.run()
    batch = loop.learner.replay.draw().content
    pairs = set(
        zip(batch.obs[0].flatten().tolist(), batch.next_obs[0].flatten().tolist(), strict=True)
    )
    assert pairs == {(0, 1), (1, 2), (2, 3)}


def naive_transition(episode, start, n_step, gamma, stack):
    """From one episode's own list of ticks."""
    end, reward, discount = start, 0.0, 1.0
    while end - start < n_step:
        end += 1
        reward += discount * episode[end]["reward"]
        discount *= 0 if episode[end]["terminal"] else gamma
        if episode[end]["terminal"] or episode[end]["last"]:
            break

    def state(at):
        frames = [0] * stack + [step["obs"] for step in episode[: at + 1]]
        return [*frames[-stack:], episode[at]["action"], *episode[at]["mask"]]

    return [*state(start), reward, discount, *state(end)]


@pytest.mark.parametrize("seed", range(12))
def test_the_ring_agrees_with_a_list_of_episodes(seed):
    rng = np.random.default_rng(seed)
    envs, members, n_step, stack = (int(n) for n in rng.integers(1, [4, 3, 6, 5]))
    width, kept, gamma = envs * members, int(rng.integers(2, 12)), 0.9
    spaces = number_spaces(stack, masked=True)
    ring = Ring(spaces, kept * envs, envs, n_step, members)
    reader, acting = reader_of(ring, gamma), State((torch.zeros(width, stack, 1),))
    sampler = Uniform()
    sampler.plan(Cadence(batch_size=600), envs)
    sampler.attach(ring)
    episodes, places, seen, last = [None] * width, {}, {}, np.ones(width, bool)
    for now in range(45):
        first = last
        last, terminal = (rng.random((2, width)) < 0.2) & ~first  # terminal alone: a lost life
        columns = {
            "obs": 1.0 + now * width + np.arange(width),
            "reward": rng.normal(size=width) * ~first,
            "action": rng.integers(2, size=width),
            "mask": rng.random((width, 2)) < 0.5,
            "terminal": terminal,
            "last": last,
        }
        obs, reward, action, mask, ends, *flags = map(torch.tensor, (*columns.values(), first))
        step = Timestep(
            (obs.float()[:, None],), reward.float(), 1.0 - ends.float(), *flags[::-1], mask
        )
        sampler.admit(*ring.add(step, action))
        acting = State(acting.stacks(step.frames, step.first))
        for env in range(width):
            episodes[env] = [] if first[env] else episodes[env]
            episodes[env].append({key: column[env] for key, column in columns.items()})
            seen[obs[env].item()] = acting.frames[0][env].flatten().tolist()
            if not last[env]:
                places[obs[env].item()] = (now, env, episodes[env], len(episodes[env]) - 1)
        if now <= n_step or now % 4:
            continue
        for member, rows in enumerate(sampler.sample()[0]):
            batch = reader.read(rows.unique())
            state = (batch.obs[0][..., 0], batch.action, batch.mask)
            after = (batch.next_obs[0][..., 0], batch.next_action, batch.next_mask)
            drawn = torch.column_stack([*state, batch.reward, batch.discount, *after]).tolist()
            assert {row[stack - 1] for row in drawn} == {
                name
                for name, (at, env, _, _) in places.items()
                if env // envs == member and now - n_step - kept < at <= now - n_step
            }
            for row in drawn:
                expected = naive_transition(*places[row[stack - 1]][2:], n_step, gamma, stack)
                assert row == pytest.approx(list(map(float, expected)), abs=1e-5)
                assert row[:stack] == seen[row[stack - 1]]


def test_a_million_atari_transitions_take_at_most_7_3_gb(monkeypatch):
    monkeypatch.setattr("dqn.replay.storage.ring.zeros", without_memory)
    monkeypatch.setattr("dqn.replay.storage.room.free_host_memory", lambda: 10**10)
    ring = Ring(AtariEnv().make(1).spaces, 1_000_000, envs=64, lookahead=3)
    assert 84 * 84 * 10**6 < sum(part.nbytes for part in ring.data.values()) < ring.nbytes <= 7.3e9


def without_memory(shape, kind, device):
    return torch.empty(shape, dtype=getattr(torch, kind), device="meta")


def test_a_ring_that_cannot_fit_is_refused():
    with pytest.raises(UserError, match=r"needs .* GB .* of memory is free"):
        Ring(number_spaces(), 10**13, envs=1)


def test_a_ring_that_only_the_gpu_could_hold_is_refused_before_its_first_checkpoint(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (10**12, 10**12))
    monkeypatch.setattr("dqn.replay.storage.room.free_host_memory", lambda: 10**6)
    with pytest.raises(UserError, match="cannot fit"):
        Ring(number_spaces(), 10**6, envs=1, device="cuda")
