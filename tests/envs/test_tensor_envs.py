"""Vector envs of tensors: what is learnt at their endings, and what never reaches the host."""

import functools

import numpy as np
import pytest
import torch
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import AutoresetMode
from harness import settings
from tensor_envs import Aiming, Coin, Counting, InForeignArrays, Wheel
from torch.utils._python_dispatch import TorchDispatchMode

import dqn
from dqn.common.errors import UserError
from dqn.config.building.build import build_loop
from dqn.envs import Envs
from dqn.envs.tensors import TensorCartPole, TensorEnv

SMALL = ("env=tensor_cartpole", "num_envs=8", "batch_size=32", "steps_per_update=8")
SMALL += ("warmup_steps=0", "total_steps=1600", "log_every=800", "replay.capacity=400")
TABLE = ("env=tensor_cartpole", "learner=tabular", "num_envs=8", "lr=1", "lr_schedule=1")
TABLE += ("exploration=epsilon_greedy", "exploration.epsilon=0.7", "total_steps=1200", "gamma=0.8")
RUN = {"total_steps": 640, "batch_size": 8, "steps_per_update": 16, "warmup_steps": 64}
RUN |= {"device": "cpu", "eval": {"every": 320, "episodes": 2, "final_episodes": 2}}


def loop_on(env, overrides=SMALL, say=print, frame_stack=1, **changes):
    config = settings(*overrides).changed(**changes)
    seeds = range(config.seeds)
    envs = Envs(TensorEnv(env, frame_stack=frame_stack), config.num_envs, seeds)
    return build_loop(config, envs, torch.device(config.device), say=say)


def table_of(loop):
    loop.run()
    return loop.learner.network.network.table.detach().view(3, 2).numpy()


def test_the_example_moves_as_gymnasiums_cartpole_does():
    ours, theirs = TensorCartPole(64), CartPoleVectorEnv(64)
    observation, _ = ours.reset(seed=0)
    theirs.reset(seed=0)
    endings = 0
    for actions in torch.randint(2, (40, 64)):
        theirs.state, theirs.prev_done[:] = observation.numpy().T.astype(np.float64), False
        expected, _, ends, _, _ = theirs.step(actions.numpy())
        observation, _, terminated, _, info = ours.step(actions)
        np.testing.assert_allclose(info["final_obs"], expected, atol=1e-5)
        assert terminated.tolist() == ends.tolist()
        assert (observation[terminated].abs() <= 0.05).all()
        endings += ends.sum()
    assert endings > 64


@pytest.mark.slow
@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize("mode", ["final", "lost", "next"])
def test_a_table_finds_the_exact_values_through_endings_and_time_limits(mode, n_step):
    q = table_of(loop_on(Wheel(8, mode), TABLE, n_step=n_step))
    np.testing.assert_allclose(q, Wheel.exact(0.8), atol=1e-4)


@pytest.mark.parametrize("mode", ["final", "lost"])
def test_a_time_limit_does_not_make_a_chance_ending_look_likelier(mode):
    env = Coin(2048, mode, chance=lambda time: 0.5)
    loop = loop_on(env, TABLE, num_envs=2048, steps_per_update=2048, total_steps=81920, lr=0.3)
    # With only the terminations kept at the limit, the chance would seem 0.6, and the value 1.47.
    np.testing.assert_allclose(table_of(loop)[0], 1 / (1 - 0.8 * 0.5), atol=0.05)


def test_endings_that_are_all_called_time_limits_too_are_learnt_from():
    env = Coin(2048, "lost", chance=lambda time: time)
    loop = loop_on(env, TABLE, num_envs=2048, steps_per_update=2048, total_steps=81920, lr=0.1)
    # Every other step ends. Without those, the value would be on its way to 5.
    np.testing.assert_allclose(table_of(loop)[0], 1 / (1 - 0.8 * 0.5), atol=0.2)


def test_with_last_observations_even_episodes_of_one_step_give_the_exact_values():
    q = table_of(loop_on(Wheel(8, limit=1, starts=3), TABLE))
    np.testing.assert_allclose(q, Wheel.exact(0.8), atol=1e-4)


@pytest.mark.parametrize(
    "agent",
    [
        ("learner=pqn", "learner.rollout_steps=64", "learner.lambda_=0", "target=online"),
        ("returns=retrace", "n_step=3", "target_sync.period=64"),
    ],
    ids=lambda agent: agent[0],
)
@pytest.mark.slow
def test_other_returns_find_the_exact_values_too(agent):
    plain = ("env=tensor_cartpole", "torso=linear", "gamma=0.8", "exploration=epsilon_greedy")
    plain += ("exploration.epsilon=0.7", "num_envs=8", "batch_size=64", "steps_per_update=8")
    loop = loop_on(Wheel(), (*plain, *agent, "total_steps=3200", "lr=0.05"), cpu_graphs=True)
    loop.run()
    q = loop.learner.q_function((torch.arange(3).view(3, 1),)).detach()
    np.testing.assert_allclose(q, Wheel.exact(0.8), atol=0.05)


@pytest.mark.parametrize("mode", ["final", "lost", "next"])
def test_every_transition_is_one_that_the_env_made(mode):
    loop = loop_on(Counting(8, mode), frame_stack=2, n_step=2, gamma=0.5, cut_returns=False)
    for _ in range(70):  # The ring wraps.
        loop.tick()
    seen = set()
    for _ in range(20):
        batch = loop.learner.replay.sample().content
        for row in range(32):
            env, now = batch.obs[0][row, -1].int().tolist()
            terminates, last = env % 2 == 0, 2 + env // 2
            then = min(now + 2, last - (mode == "lost" and not terminates))
            is_over = terminates and then == last
            assert batch.obs[0][row, 0].tolist() == ([env, now - 1] if now > 1 else [0, 0])
            assert batch.reward[row] == now + (then > now + 1) * 0.5 * (now + 1)
            assert batch.discount[row] == (0 if is_over else 0.5 ** (then - now))
            if not (is_over and mode == "lost"):
                assert batch.next_obs[0][row].tolist() == [[env, then - 1], [env, then]]
                assert batch.next_mask[row].tolist() == [a != (then - 1) % 3 for a in range(3)]
            seen.add((env, now))
    steps = {env: 1 + env // 2 - (mode == "lost" and env % 2) for env in range(8)}
    assert seen == {(env, 1 + time) for env in range(8) for time in range(steps[env])}


def test_a_memory_starts_anew_in_replay_where_the_env_did():
    loop = loop_on(Counting(), (*SMALL, "memory=gru", "sequence_length=4", "burn_in=2"))
    for _ in range(20):
        loop.tick()
    drawn = loop.learner.replay.sample().content
    is_start = drawn.stacks[0][:, 0, 1].view_as(drawn.context.first) == 1
    assert is_start.any() and drawn.context.first.equal(is_start)


@pytest.mark.parametrize("mode", ["final", "next"])
def test_episodes_are_reported_when_a_log_is_due(mode):
    loop = loop_on(functools.partial(Counting, mode=mode), seeds=2, num_envs=4, log_every=40)
    *early, episodes = (loop.tick() for _ in range(10))
    assert not any(early)
    lengths = {(member, env): 1 + (4 * member + env) // 2 for member in (0, 1) for env in range(4)}
    for episode in episodes:
        length = lengths[episode.member, episode.env]
        assert (episode.length, episode.total_reward) == (length, length * (length + 1) / 2)
        assert episode.info == {"is_success": length == 2}
    rest = mode == "next"
    assert len(episodes) == sum((10 + rest) // (length + rest) for length in lengths.values())


class HostReads(TorchDispatchMode):
    """Notes each operation whose result the host would have to wait for."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*func.tags}:
            indices = args[1] if func.overloadpacket is torch.ops.aten.index else [None]
            if any(index is None or index.dtype == torch.bool for index in indices):
                self.found.append(str(func))
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("part", ["replay=uniform", "replay=prioritized", "env.final_obs=false"])
def test_a_tick_copies_nothing_to_the_host(part, monkeypatch):
    config = settings(*SMALL, part).changed(cpu_graphs=False, log_every=400)
    spec = TensorEnv(TensorCartPole, {"max_steps": 9}, config.env["final_obs"])
    loop, reads = build_loop(config, Envs(spec, 8), torch.device("cpu")), HostReads()

    def noting(method):
        return lambda *arguments: reads.found.append(method) or method(*arguments)

    for name in ("cpu", "numpy", "tolist", "__array__"):  # On a CPU, these reach no kernel.
        monkeypatch.setattr(torch.Tensor, name, noting(getattr(torch.Tensor, name)))
    while loop.learner.updates < 2:
        loop.tick()
    reads.found.clear()
    with reads:
        while loop.clock.steps < 392:
            loop.tick()
        assert not reads.found and loop.learner.updates > 40
        assert loop.tick() and reads.found  # A log is due.


def test_a_tick_stays_on_a_device_that_has_no_values_to_give(monkeypatch):
    monkeypatch.setattr("dqn.replay.storage.ring.place", lambda size, device, *names: device)
    spec = TensorEnv(Counting(device="meta"), final_obs=True, action_mask=False)
    spec.may_step = False
    config = settings(*SMALL).changed(scale_values=False)  # That reads its start on the host.
    loop = build_loop(config, Envs(spec, 8), torch.device("meta"))
    for _ in range(3):  # Adam has no kernel for this device, so no update may come.
        loop.tick()
    assert loop.learner.replay.sample().content.next_obs[0].is_meta


def test_a_capturable_env_runs_as_a_graph_and_gives_the_same_weights(monkeypatch):
    weights, calls, said, step = [], [], [], TensorCartPole.step
    monkeypatch.setattr(TensorCartPole, "step", lambda *given: calls.append(1) or step(*given))
    for graphs in (False, True):
        loop = loop_on(TensorCartPole, say=said.append, cpu_graphs=graphs, total_steps=400)
        calls.clear()
        loop.run()
        assert len(calls) == (4 if graphs else 50)
        weights.append(loop.learner.network.weights(0))
    assert not said
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_a_graph_follows_an_attribute_of_the_env_that_is_set_during_the_run():
    loop = loop_on(env := TensorCartPole(8, max_steps=4), cpu_graphs=True, warmup_steps=1500)
    for _ in range(12):
        loop.tick()
    env.max_steps = 2
    assert [episode.length for episode in loop.run()] == [4] * 3 * 8 + [2] * 94 * 8


def test_it_is_said_only_once_that_an_env_has_no_graph():
    said = []
    loop = loop_on(Wheel(), say=said.append, cpu_graphs=True)
    for _ in range(2):
        loop.playing.lend()
        loop.tick()
    assert sum("The env runs without a graph" in line for line in said) == 1


def test_masks_that_come_with_steps_alone_are_not_ignored():
    env, info = Wheel(mode="lost"), {"action_mask": torch.ones(8, 2, dtype=torch.bool)}
    env.step = lambda actions: (*Wheel.step(env, actions)[:4], info)
    with pytest.raises(UserError, match=r"step\(\) gave .* but reset\(\) gave none"):
        TensorEnv(env).make(8)
    assert not TensorEnv(env, action_mask=False).make(8).spaces.has_masks


@pytest.mark.gpu
def test_on_a_gpu_the_env_runs_as_a_graph_and_no_tick_waits():
    said, config = [], settings(*SMALL).changed(device="cuda")
    spec = TensorEnv(TensorCartPole)
    spec.device = "cuda"
    loop = build_loop(config, Envs(spec, 8), torch.device("cuda"), say=said.append)
    for _ in range(30):
        loop.tick()
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(60):
            loop.tick()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not said and {episode.length for episode in loop.run()} - {500}


class StopAt:
    def on_tick(self, run):
        if run.step == 208:
            raise KeyboardInterrupt


def test_an_env_with_a_state_is_neither_disturbed_by_evaluations_nor_by_a_resume(tmp_path):
    alone = RUN | {"eval": RUN["eval"] | {"every": 0}}
    whole = dqn.train(TensorCartPole, num_envs=8, run_dir=tmp_path / "whole", **alone)
    with pytest.raises(KeyboardInterrupt):
        dqn.train(TensorCartPole(8), run_dir=tmp_path / "broken", callbacks=[StopAt()], **RUN)
    resumed = dqn.resume(tmp_path / "broken", env=TensorCartPole(8))
    assert resumed.summary["weights_sha256"] == whole.summary["weights_sha256"]
    assert len(resumed.evaluations["step"]) == 2
    for column in ("env", "length"):
        assert resumed.episodes[column].tolist() == whole.episodes[column].tolist()

    # A policy and a function meet the same instances, however the env is given.
    returns = dqn.evaluate(whole.policy, TensorCartPole, 5)
    by_function = dqn.evaluate(lambda x: whole.policy.act(x), TensorCartPole(100), 5)
    assert returns.tolist() == by_function.tolist()


def test_an_env_of_any_library_trains_with_masks_and_says_what_a_resume_loses(tmp_path, capsys):
    run = dqn.train(InForeignArrays(Counting(mode="lost")), run_dir=tmp_path, **RUN)
    assert run.summary["eval_return_mean"] == 1  # The first two envs end after one step.
    run = dqn.resume(tmp_path, env=InForeignArrays(Counting(mode="lost")), total_steps=720)
    assert run.summary["env_steps"] == 720
    assert "cannot give its state, so its episodes end here" in capsys.readouterr().out


def test_nested_actions_arrive_as_tensors_and_keep_to_joined_masks():
    loop = loop_on(Aiming(), total_steps=160)
    assert {episode.length for episode in loop.run()} == {5}


def test_an_env_that_declares_no_mode_is_judged_by_its_play():
    env = Counting(mode="lost")
    env.metadata = {}
    assert TensorEnv(env).endings[:2] == (True, False)
    env.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    with pytest.raises(UserError, match="resets in the same step, yet declares NEXT_STEP"):
        TensorEnv(env).make(8)
    env.mode, env.metadata = "next", {}
    with pytest.raises(UserError, match="does not say when it resets"):
        TensorEnv(env).make(8)


def test_a_fault_on_the_device_is_reported_when_the_host_next_looks():
    loop = loop_on(env := Wheel(), log_every=80)
    env.rewards[0, 1] = torch.inf
    with pytest.raises(UserError, match="Wheel, by step 80: a reward or an observation holds NaN"):
        loop.run()


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ((), (4096, 2048, 40_960, 1_024_000)),
        (("total_steps=1e6",), (500, 250, 5000, 125_000)),
        (("total_steps=2e6", "num_envs=4096"), (4096, 500, 40_960, 1_024_000)),
        (("num_envs=64", "effort=2"), (64, 1024, 40_960, 1_024_000)),
    ],
)
def test_the_budget_follows_the_steps_and_a_chosen_number_of_envs(overrides, expected):
    run = settings("env=tensor", "env.id=dqn.envs.tensors:TensorCartPole", *overrides)
    found = run.num_envs, run.steps_per_update, run.warmup_steps, run.replay["capacity"]
    assert found == expected and run.n_step == 5


def test_what_has_no_meaning_is_refused():
    with pytest.raises(UserError, match=r"hindsight cannot go with env=tensor"):
        settings("env=tensor_cartpole", "hindsight=future")
    with pytest.raises(UserError, match=r"no tensors.*pass the object itself"):
        TensorEnv(CartPoleVectorEnv).make(4)
    env = Counting()
    env.single_observation_space = Aiming.single_observation_space["time"]
    with pytest.raises(UserError, match=r"observation has shape \(8, 2\), and must have \(8, 1\)"):
        TensorEnv(env).make(8)


def test_a_jax_env_of_gymnax_is_learnt(tmp_path):
    gymnax = pytest.importorskip("gymnax")  # No extra has it. See docs/tensor-envs.md.
    from gymnax.wrappers.gym import GymnaxToVectorGymWrapper

    env = GymnaxToVectorGymWrapper(gymnax.make("CartPole-v1")[0], num_envs=256)
    assert TensorEnv(env).endings[:2] == (True, True)  # It declares no mode, so play must show it.
    quick = {"total_steps": 256_000, "steps_per_update": 256, "batch_size": 128, "n_step": 5}
    quick |= {"lr": 1e-2, "torso": {"hidden": [64, 64]}, "eval": {"every": 0, "final_episodes": 20}}
    run = dqn.train(env, run_dir=tmp_path, device="cpu", **quick)
    assert run.summary["eval_return_mean"] > 200  # Random play lasts about 22 steps.
