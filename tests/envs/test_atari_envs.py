import contextlib
import weakref
from unittest import mock

import numpy as np
import pytest
from PIL import Image
from sample_envs import assert_same, play, tick

from dqn.common.errors import UserError
from dqn.envs import AtariEnv, Envs
from dqn.envs.builtin import atari

FIRE = 1


def test_a_step_is_four_frames_and_the_cap_truncates():
    backend = AtariEnv("pong", max_episode_steps=3).make(1)
    backend.emulator.reset()
    frames = [backend.emulator.step(np.zeros(1, int))[4]["episode_frame_number"] for _ in "abc"]
    assert np.ravel(frames).tolist() == [4, 8, 12]

    envs = Envs(None, 1, backend=backend)
    assert envs.reset().obs[0].shape == (1, 84, 84)
    steps = [tick(envs, 0) for _ in range(7)]
    assert [at for at, step in enumerate(steps) if step.truncated[0]] == [2, 6]
    assert [at for at, step in enumerate(steps) if step.first[0]] == [3]
    assert not any(step.terminated[0] for step in steps)


@pytest.mark.parametrize(
    ("protocol", "asked", "losses"),
    [("classic", False, 5), ("sticky", False, 0), ("sticky", True, 5)],
)
def test_breakout_is_one_episode_of_five_lives(protocol, asked, losses):
    envs = Envs(AtariEnv("breakout", protocol, terminal_on_life_loss=asked), 1)
    steps = [envs.reset()]
    while not steps[-1].ended[0] and len(steps) < 1000:
        steps.append(tick(envs, FIRE))
    assert steps[-1].terminated[0]
    assert sum(step.first[0] for step in steps) == 1
    assert sum(step.life_lost[0] for step in steps) == losses
    again = tick(envs, FIRE)
    assert (again.first[0], again.life_lost[0], again.reward[0]) == (True, False, 0)


def test_rewards_are_not_clipped():
    envs = Envs(AtariEnv("ms_pacman"), 1)
    assert max(step.reward[0] for step in play(envs, envs.reset(), 120)) == 10


@pytest.mark.parametrize(("protocol", "alike"), [("sticky", False), ("classic", True)])
def test_only_the_sticky_protocol_repeats_actions(protocol, alike):
    envs = Envs(AtariEnv("breakout", protocol), 2)
    envs.reset()
    # Whatever the no-ops were, both paddles have come to rest by then.
    steps = [tick(envs, 0 if at < 20 else 2 + at % 2) for at in range(50)]
    assert all(np.array_equal(*step.obs[0]) for step in steps[19:]) == alike


def test_only_the_classic_protocol_starts_with_no_ops():
    def waits(protocol):
        emulator = AtariEnv("breakout", protocol).make(1).emulator
        return {int(emulator.reset()[1]["episode_frame_number"][0]) for _ in range(8)}

    assert waits("sticky") == {0}
    classic = waits("classic")
    assert len(classic) > 1 and max(classic) <= 30


def test_results_are_in_env_order_and_the_callers_to_keep():
    emulator = AtariEnv("breakout", threads=2).make(3).emulator
    emulator.reset()
    kept, copies = [], []
    for _ in range(30):
        emulator.send(np.array([2, 0, 3]))  # right, stay, left
        frames, reward, terminated, _, info = emulator.recv()
        assert info["env_id"].tolist() == [0, 1, 2]
        kept.append([frames, reward, terminated, info["frame_number"]])
        copies.append([array.copy() for array in kept[-1]])
    np.testing.assert_equal(kept, copies)
    right, middle, left = (np.average(np.arange(84), weights=row) for row in frames[:, 0, 76])
    assert right > middle > left


def test_seeding_one_env_erases_its_history_and_spares_the_others():
    backend = AtariEnv("pong").make(2)

    def frames(actions, seeds):
        backend.send(np.array(actions), seeds)
        return backend.recv().obs[0]

    actions = np.random.default_rng(0).integers(6, size=60)
    frames([0, 0], {0: 7, 1: 8})
    straight = np.array([frames([action, action], {}) for action in actions])
    frames([0, 0], {0: 9, 1: 8})
    mixed = np.array(
        [
            frames([actions[at - 20], action], {0: 7} if at == 19 else {})
            for at, action in enumerate(actions)
        ]
    )
    np.testing.assert_array_equal(mixed[:, 1], straight[:, 1])
    np.testing.assert_array_equal(mixed[20:, 0], straight[:40, 0])


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["sticky", "classic"])
def test_the_picture_shows_what_the_agent_sees(protocol):
    spec = AtariEnv("breakout", protocol, max_episode_steps=50)
    plain, watched = Envs(spec, 1), Envs(spec, 1, backend=spec.make_rendered())
    expected = play(plain, plain.reset(), 80)
    steps, shrunk = [watched.reset()], []
    rng = np.random.default_rng(0)
    for _ in expected:
        steps.append(tick(watched, rng.random(4).argmax()))
        picture = watched.backend.render()
        assert (picture.shape, picture.dtype) == ((210, 160, 3), np.uint8)
        grey = Image.fromarray(picture).convert("L").resize((420, 420), Image.Resampling.NEAREST)
        shrunk.append(np.array(grey.reduce(5), float))
    assert_same(steps[1:], expected)

    # Less the still background, a picture is far nearer its own observation than the next one.
    seen = np.array([step.obs[0][0] for step in expected], float)
    shown, seen = shrunk - np.median(shrunk, 0), seen - np.median(seen, 0)
    assert np.square(shown - seen).mean() < np.square(shown[:-1] - seen[1:]).mean() / 10


@pytest.mark.parametrize("game", ["MsPacman", "ALE/MsPacman-v5", "MsPacmanNoFrameskip-v4"])
def test_a_game_goes_by_any_of_its_names(game):
    assert AtariEnv(game).name == "ALE/ms_pacman"


def test_unknown_and_unplayable_games_are_refused():
    with pytest.raises(UserError, match="Did you mean 'breakout'"):
        AtariEnv("brakeout")
    for game in ("combat", "joust", "maze_craze", "warlords"):
        with pytest.raises(UserError, match=f"cannot play '{game}'"):
            AtariEnv(game).make(1)


def test_closing_frees_the_emulator_even_while_the_backend_is_held():
    backend = AtariEnv().make(1)
    emulator = weakref.ref(backend.emulator)
    backend.close()
    backend.close()
    assert emulator() is None


@pytest.mark.slow
def test_workers_give_what_one_pool_of_emulators_does():
    def steps(workers):
        spec = AtariEnv("breakout", max_episode_steps=20, reseed_after=30, workers=workers)
        with contextlib.closing(Envs(spec, 3)) as envs:
            actions = np.random.default_rng(0).integers(4, size=(50, 3))
            found = [envs.reset()]
            for row in actions:
                envs.send(row)
                found.append(envs.recv())
            return [vars(step) for step in found], envs.state_dict()["seeded_at"].tolist()

    alone = steps(0)
    assert alone[1] == [42] * 3
    np.testing.assert_equal(steps(2), alone)


def test_emulators_that_were_made_ahead_go_only_to_an_equal_spec():
    with mock.patch.object(atari, "WorkerBackend", side_effect=lambda *_: mock.Mock()) as started:
        AtariEnv("pong", workers=2).make_ahead(3)
        AtariEnv("pong", workers=2, screen_size=42).make(3)
        AtariEnv("pong", workers=2).make(4)
        assert started.call_count == 3
        AtariEnv("Pong", workers=2).make(3)
        assert started.call_count == 3
        AtariEnv("pong", workers=2).make(3)
        assert started.call_count == 4


@pytest.mark.parametrize(
    ("count", "steps", "wanted"), [(96, 1e6, True), (96, 1e7, False), (16, 1e3, False)]
)
def test_workers_make_many_emulators_for_a_short_run(count, steps, wanted):
    spec = AtariEnv(workers="auto")
    spec.planned_steps = steps
    with mock.patch.multiple(atari, WorkerBackend=mock.DEFAULT, AtariBackend=mock.DEFAULT) as made:
        spec.make(count)
    assert (made["WorkerBackend"].called, made["AtariBackend"].called) == (wanted, not wanted)
