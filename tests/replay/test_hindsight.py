import collections
import functools

import goal_worlds
import gymnasium
import numpy as np
import pytest
import torch
from goal_worlds import Labels, Line, NeverSays, OneAtATime, SaysWhenItEnds, Tripled
from gymnasium.spaces import Box
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import TransformObservation
from gymnasium.wrappers.vector import TransformReward
from harness import TINY, loop_of, settings
from scripted import reader_of

import dqn
from dqn.acting import Timestep
from dqn.common.errors import UserError
from dqn.envs import Envs, GymEnv
from dqn.envs.goals import Goals
from dqn.envs.spec import as_spec
from dqn.replay import Hindsight, Ring, Steps
from dqn.replay.goal_endings import GoalEndings
from dqn.runs.migrations.replay import checkpoint_from_2

GAMMA, ENVS = 0.5, 4
LINE = ("env=gym", "env.id=goal_worlds:Line", "env.workers=0", "hindsight=future")
Tick = collections.namedtuple("Tick", "cell goal action first last explored")


class Played:
    """Random play of two seeds in a ring that has wrapped, and every tick of it in a plain list."""

    def __init__(self, make, n_step=3, stack=1, cut=False, clip=False, wrappers=(), **options):
        spec = GymEnv(make, wrappers=wrappers, frame_stack=stack, workers=0, instances="many")
        envs, rng = Envs(spec, ENVS // 2, [0, 1]), np.random.default_rng(0)
        self.truth, self.clip, self.ticks = make(), clip, []
        self.hindsight = Hindsight(spec, envs.spaces, clip, **options)
        self.ring = ring = Ring(envs.spaces, 100, 2, n_step, members=2)
        self.reader = reader_of(ring, GAMMA, cut_returns=cut, transforms=[self.hindsight])
        self.real = reader_of(ring, GAMMA, cut_returns=cut).read
        step = envs.reset(0)
        for _ in range(130):
            action, explored = rng.integers(3, size=ENVS), rng.random(ENVS) < 0.3
            reward = (step.reward.clip(-1, 1) if clip else step.reward).astype(np.float32)
            parts = map(
                torch.from_numpy, (reward, np.float32(~step.terminated), step.first, step.ended)
            )
            timestep = Timestep(tuple(map(torch.from_numpy, step.obs)), *parts)
            columns = self.hindsight.note(timestep)
            columns |= {"explored": torch.from_numpy(explored)} if cut else {}
            ring.add(timestep, torch.from_numpy(action), **columns)
            cells, goals = (field.reshape(-1).astype(int) for field in step.obs[:2])
            columns = zip(cells, goals, action, step.first, step.ended, explored, strict=True)
            self.ticks.append([Tick(*each) for each in columns])
            envs.send(action)
            step = envs.recv()
        live = range(130 - n_step - ring.live_ticks, 130 - n_step)
        # The first seed's rows, and then as many of the second's.
        by_seed = [
            [(t, env) for t in live for env in own if not self.ticks[t][env].last]
            for own in ((0, 1), (2, 3))
        ]
        self.starts = [at for own in by_seed for at in own[-min(map(len, by_seed)) :]]
        self.rows = torch.tensor([self.row(*at) for at in self.starts])

    def row(self, tick, env):
        return tick % self.ring.length * ENVS + env

    def relabelled(self, rows, future, chosen):
        steps = Steps(self.ring, self.ring.around(rows, 0, self.ring.lookahead + 1))
        return self.reader.batch(self.hindsight.relabelled(steps, future, chosen), Steps.stacks)

    def later(self, tick, env):
        """The ticks after `tick` that its episode has so far."""
        for at in range(tick + 1, len(self.ticks)):
            yield at
            if self.ticks[at][env].last:
                return

    def naive(self, tick, env, goal, scale=1):
        """The return, the discount and the last tick; with the real goal if `goal` is None."""
        total = 0.0
        for steps, at in enumerate(self.later(tick, env), 1):
            before, now = self.ticks[at - 1][env], self.ticks[at][env]
            aim = before.goal if goal is None else goal
            reward, ended = self.truth.outcome(now.cell, aim, before.action)
            total += GAMMA ** (steps - 1) * (max(reward, -1) if self.clip else scale * reward)
            cut = self.reader.cut_returns and (goal is not None or now.explored)
            if ended or cut or steps == self.ring.lookahead:
                break
        return total, GAMMA**steps * (not ended), at

    def goal_stack(self, tick, env, goal):
        stack = []
        while len(stack) < self.ring.stack and not (stack and self.ticks[tick + 1][env].first):
            stack.insert(0, self.ticks[tick][env].goal if goal is None else goal)
            tick -= 1
        return [0] * (self.ring.stack - len(stack)) + stack


CASES = {
    "one step": (Line, {"n_step": 1}),
    "a pit and a toll": (Line, {}),
    "stacked frames": (Line, {"stack": 3}),
    "cut returns": (Line, {"cut": True, "stack": 2}),
    "clipped rewards": (functools.partial(Line, dense=True, toll=0), {"clip": True}),
    "a goal that does not end": (functools.partial(Line, ends=False), {}),
    "a dense reward that ends near the goal": (functools.partial(Line, dense=True), {}),
    "a dense reward that does not end": (functools.partial(Line, dense=True, ends=False), {}),
    "compute_terminated": (SaysWhenItEnds, {}),
    "compute_terminated that says no": (functools.partial(SaysWhenItEnds, ends=False), {}),
    "compute_terminated that is not implemented": (NeverSays, {}),
    "a reward for one goal at a time": (OneAtATime, {}),
    "labels": (Labels, {}),
    "a reward wrapper": (Line, {"wrappers": [Tripled, gymnasium.Wrapper]}),
}


@pytest.mark.parametrize("case", CASES)
def test_relabelled_transitions_equal_those_of_playing_for_the_new_goal(case):
    make, options = CASES[case]
    played, scale = Played(make, **options), 3 if "wrappers" in options else 1
    for _ in range(3):
        future, chosen = played.hindsight.future(played.rows), torch.rand(len(played.rows)) < 0.7
        batch = played.relabelled(played.rows, future, chosen)
        for index, (tick, env) in enumerate(played.starts):
            ticks = {played.row(at, env): at for at in played.later(tick, env)}
            goal = played.ticks[ticks[int(future[index])]][env].cell if chosen[index] else None
            reward, discount, end = played.naive(tick, env, goal, scale)
            assert (batch.reward[index], batch.discount[index]) == (reward, discount)
            assert batch.next_obs[0][index].flatten()[-1] == played.ticks[end][env].cell
            for stacks, at in ((batch.obs, tick), (batch.next_obs, end)):
                assert stacks[1][index].flatten().tolist() == played.goal_stack(at, env, goal)


def test_goals_come_evenly_from_the_rest_of_the_episode_even_if_it_is_unfinished():
    played = Played(functools.partial(Line, ends=False, pit=False, limit=8), n_step=1)
    assert not played.ticks[-1][0].last
    draws = played.hindsight.future(played.rows.repeat(400)).view(400, -1)
    for drawn, (tick, env) in zip(draws.T.tolist(), played.starts, strict=True):
        counts, later = collections.Counter(drawn), list(played.later(tick, env))
        assert set(counts) == {played.row(at, env) for at in later}
        assert max(counts.values()) < 1.7 * 400 / len(later)


def test_an_episode_longer_than_the_ring_takes_its_goals_from_what_is_stored():
    played = Played(functools.partial(Line, ends=False, pit=False, limit=1000))
    newest = played.hindsight.future(played.rows[-1:].repeat(200)).unique().tolist()
    assert newest == sorted(played.row(tick, 3) for tick in (127, 128, 129))


@pytest.mark.parametrize(("share", "low", "high"), [(0.0, 0, 0), (0.8, 0.4, 0.8)])
def test_only_the_share_asked_for_gets_another_goal(share, low, high):
    played = Played(Line, share=share)
    real = played.real(played.rows).obs[1]
    assert low <= (played.reader.read(played.rows).obs[1] != real).float().mean() <= high


@pytest.mark.parametrize("goal_ends", ["auto", False])
def test_a_goal_that_was_never_met_is_taken_to_end_unless_the_user_says_no(goal_ends):
    played = Played(lambda: Line(pit=False), n_step=1, goal_ends=goal_ends)
    missed = played.rows[played.real(played.rows).discount > 0][:20]
    at_once = played.ring.around(missed, 1, 2).squeeze(1)
    batch = played.relabelled(missed, at_once, torch.ones(20, dtype=torch.bool))
    assert (batch.discount == (0 if goal_ends else GAMMA)).all()


def relabelled_endings(make, **options):
    """Of the steps that got a new goal: whether they ended, and whether the env would have."""
    played = Played(make, n_step=1, **options)
    rows = played.rows.repeat_interleave(4)
    batch = played.relabelled(
        rows, played.hindsight.future(rows), torch.ones(len(rows), dtype=torch.bool)
    )
    at, goal = batch.next_obs[0].flatten(), batch.next_obs[1].flatten()
    new = goal != played.real(rows).obs[1].flatten()
    truth = [played.truth.ends_at(*pair) for pair in zip(at.numpy(), goal.numpy(), strict=True)]
    return (batch.discount == 0)[new], torch.tensor(truth)[new], (at - goal).abs()[new]


@pytest.mark.parametrize("goal_ends", ["auto", True])
def test_an_env_with_a_test_of_success_ends_where_it_would_itself(goal_ends):
    ended, truth, gaps = relabelled_endings(goal_worlds.Parking, goal_ends=goal_ends)
    assert torch.equal(ended, truth)
    assert ((gaps > 0) & (gaps < 0.3)).sum() > 20 and ((gaps > 0.3) & (gaps < 1)).sum() > 20


@pytest.mark.parametrize("goal_ends", ["auto", True])
@pytest.mark.parametrize("goal", [0.8, 9.0], ids=["often reached", "never reached"])
def test_a_dense_reward_with_an_unknown_threshold_gets_no_wrong_ending(goal, goal_ends):
    make = functools.partial(goal_worlds.Driving, goal)
    ended, truth, gaps = relabelled_endings(make, goal_ends=goal_ends)
    assert torch.equal(ended, truth)
    assert goal > 1 or (((gaps > 0) & (gaps < 0.3)).any() and (gaps > 0.3).any())


class Uphill(goal_worlds.Driving):
    """A sparse reward that is never met, less a cost of the place."""

    def compute_reward(self, achieved_goal, desired_goal, info):
        return ((np.abs(achieved_goal - desired_goal) < 0.3) + 0.01 * achieved_goal)[..., 0]


def test_a_sparse_reward_with_a_cost_in_it_still_gives_successes():
    ended, truth, gaps = relabelled_endings(Uphill)
    assert torch.equal(ended, truth) and (gaps == 0).sum() > 50


def test_one_fall_beside_the_goal_is_not_taken_for_a_success():
    endings = GoalEndings(1, prize=0.0, goal_ends="auto")
    rewards = torch.tensor([-6.0, -4.0, -1.5, 0.0]).expand(2, 4).unsqueeze(2).contiguous()
    for _ in range(9):
        endings.note(torch.arange(3), torch.tensor([-9.0, -5.0, -3.0]), torch.arange(3) == 2)
    assert [x[1].flatten().tolist() for x in endings(rewards)] == [[0, 0, 0, 1], [0, 1, 1, 0]]
    endings.note(torch.arange(3, 6), torch.tensor([-2.0, -1.8, -1.6]), torch.ones(3, dtype=bool))
    assert [x[1].flatten().tolist() for x in endings(rewards)] == [[0, 0, 1, 1], [0, 1, 0, 0]]


def test_what_format_2_knew_of_endings_is_kept():
    played = Played(Line)
    stored = {name: x for name, x in played.hindsight.state_dict().items() if "endings" not in name}
    stored["records"] = records = torch.rand(3, 2, 1)
    state = checkpoint_from_2({"loop": {"learner": {"reader": stored, "ring": {}}}})
    played.reader.load_state_dict(state["loop"]["learner"]["reader"])
    endings = played.hindsight.endings
    assert torch.equal(endings.records, records) and endings.lowest.isinf().all()


def bits_judged_by(compute_reward):
    return type("Faulty", (goal_worlds.Bits,), {"compute_reward": compute_reward})


def bits_seen_times(factor):
    env = goal_worlds.Bits(4)
    env.compute_reward = lambda a, d, info: (np.linalg.norm(a - d, axis=-1) < 0.5).astype(float)
    space = gymnasium.spaces.Dict(dict.fromkeys(env.observation_space, Box(0, 9, (4,), float)))
    return TransformObservation(env, lambda seen: {k: x * factor for k, x in seen.items()}, space)


class ThirdInStep(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward / 3, *rest


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (bits_judged_by(lambda self, a, d, info: np.zeros(np.shape(a)[:-1])), "achieved_goal and"),
        (bits_judged_by(lambda self, a, d, info: (a == self.goal).all(-1)), "whatever desired"),
        (bits_judged_by(lambda self, a, d, info: (self.state == d).all(-1)), "whatever achieved"),
        (bits_judged_by(lambda self, a, d, info: info.get("is_success", 0)), "achieved_goal and"),
        (lambda: bits_seen_times(0.1), "achieved_goal and"),
        (lambda: ThirdInStep(Line(dense=True, toll=0)), "for steps that really paid"),
    ],
)
def test_a_compute_reward_that_does_not_judge_its_goals_is_refused_at_once(make, message):
    spec = as_spec(make)
    with pytest.raises(UserError, match=f"compute_reward gives .*{message}"):
        Goals(spec, spec.make(1).spaces)


def test_compute_reward_is_held_against_the_first_steps_drawn_too():
    played = Played(functools.partial(Line, toll=0), n_step=1)
    played.ring.data["reward"].fill_(-1)
    with pytest.raises(UserError, match=r"gives -1 and -?0 for steps that really paid -1 and -1"):
        played.reader.read(played.rows.repeat(30))


def test_a_wrapper_may_change_the_goals_if_compute_reward_still_fits_them():
    spec = as_spec(lambda: bits_seen_times(5))
    assert Goals(spec, spec.make(1).spaces).prize == 1


@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv])
def test_the_reward_is_found_inside_a_vector_env(vector):
    env = vector([lambda: Tripled(Line())] * 2)
    envs = Envs(spec := as_spec(env), 2)
    rewards = Goals(spec, envs.spaces).reward(np.array([[1.0], [2.0]]), np.array([[1.0], [1.0]]))
    env.close()
    assert rewards.tolist() == [0, -3]


class Halved(gymnasium.vector.VectorWrapper):
    def step(self, actions):
        observations, rewards, *rest = self.env.step(actions)
        return observations, rewards / 2, *rest

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -0.5 * (achieved_goal != desired_goal)[..., 0]


@pytest.mark.parametrize(
    ("inner", "outer", "cost"),
    [
        (Tripled, lambda env: TransformReward(env, lambda rewards: rewards - 1), [-1, -4]),
        (lambda env: env, Halved, [0, -0.5]),
    ],
)
def test_wrappers_around_a_vector_env_count_too(inner, outer, cost):
    spec = as_spec(outer(SyncVectorEnv([lambda: inner(Line())] * 2)))
    goals = Goals(spec, Envs(spec, 2).spaces)
    assert goals.reward(np.array([[1.0], [2.0]]), np.array([[1.0], [1.0]])).tolist() == cost


class SeedsNumPy(Line):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        return super().reset(seed=seed)


@pytest.mark.parametrize("instances", ["many", "one"])
def test_looking_for_the_reward_leaves_the_global_generators_alone(instances):
    envs = Envs(spec := as_spec(SeedsNumPy, instances=instances), 1)
    np.random.seed(5)
    Goals(spec, envs.spaces)
    assert np.random.rand() == np.random.RandomState(5).rand()


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (["env.id=CartPole-v1"], "keys achieved_goal and desired_goal"),
        (["env.id=goal_worlds:NeedsInfo"], "does not keep info"),
        (["env.id=goal_worlds:Labels", "+env.kwargs.goals=5"], "different spaces"),
        (["replay=none"], "before they have happened"),
        (["target=sarsa", "replay=uniform"], "chosen for the real goal"),
    ],
)
def test_what_has_no_meaning_is_refused_with_the_reason(overrides, reason):
    with pytest.raises(UserError, match=reason):
        loop_of(settings(*TINY, *LINE, *overrides))


def test_an_env_without_compute_reward_is_refused(monkeypatch):
    monkeypatch.delattr(Line, "compute_reward")
    with pytest.raises(UserError, match="needs the method compute_reward"):
        loop_of(settings(*TINY, *LINE))


def test_the_opening_lines_name_hindsight_where_it_could_help(tmp_path, capsys):
    dqn.train(overrides=[*TINY, *LINE[:-1]], run_dir=tmp_path / "run")
    assert "add hindsight=future" in capsys.readouterr().out


def test_it_learns_goals_that_random_play_does_not_reach(tmp_path):
    keys = {"total_steps": 4000, "num_envs": 16, "steps_per_update": 16, "warmup_steps": 500}
    keys |= {"eval": {"every": 0, "final_episodes": 40}, "run_dir": tmp_path / "run"}
    run = dqn.train(goal_worlds.Bits, hindsight="future", overrides=["env.workers=0"], **keys)
    assert run.summary["random_return_mean"] < 0.2
    assert run.summary["eval_return_mean"] > 0.8


@pytest.mark.parametrize(("goal_ends", "value"), [("auto", 1), ("false", 1 / 0.05)])
def test_values_start_at_what_a_goal_is_worth(goal_ends, value):
    overrides = "env.id=goal_worlds:Bits", f"hindsight.goal_ends={goal_ends}"
    learner = loop_of(settings(*TINY, *LINE, *overrides)).learner
    inputs = torch.rand(3, *learner.encoder.shape)
    for network in (learner.acting, learner.target_network):
        torch.testing.assert_close(network.values(inputs).q, torch.full((3, 10), float(value)))


def test_the_network_sees_the_gap_between_the_goals():
    encoder = loop_of(settings(*TINY, *LINE)).learner.encoder
    stacks = tuple(torch.tensor([[[x]]]) for x in (4.0, 1.0, 7.0))
    assert encoder(stacks).tolist() == [[4, 1, 7, -3, 3]]
