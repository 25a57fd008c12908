import contextlib
import io
import json

import imageio_ffmpeg
import numpy as np
import pytest
import torch
from harness import TINY, train
from PIL import Image, ImageSequence
from scripted import valuing
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dqn.cli.eval import main
from dqn.common.errors import UserError
from dqn.envs import AtariEnv, GymEnv
from dqn.training.evaluation import Cap, Greedy
from dqn.video.camera import Camera
from dqn.video.panel import MOST_BARS, ValueBars
from dqn.video.writers import gif_writer

COUNTING = (*TINY, "env=gym", "env.id=export_envs:Counting", "env.workers=0")


def frames_of(gif):
    with Image.open(gif) as image:
        return [np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(image)]


def film(spec, q_function, steps):
    frames = []
    with contextlib.closing(Camera(spec)) as camera:
        camera.film(Greedy(valuing(q_function)), frames.append, 0, (0,), 1, Cap(steps), 0.0)
    return frames


@pytest.mark.parametrize("colours", [1, 2, 4, 17, 255])
def test_a_gif_gives_back_its_frames(colours):
    rng = np.random.default_rng(0)
    palette = rng.integers(0, 256, (colours, 3), np.uint8)
    frames = [palette[rng.integers(colours, size=(30, 40))]]
    for top in (3, 30, 12):  # The second changes nothing.
        frames.append(frames[-1].copy())
        frames[-1][top : top + 5, 7:20:2] = palette[rng.integers(colours)]
    file = io.BytesIO()
    with gif_writer(file, 10) as write:
        for frame in frames:
            write(frame)
    np.testing.assert_array_equal(frames_of(file), frames)


def test_each_picture_goes_with_the_values_of_its_own_state(monkeypatch):
    def draw(self, picture, step, score, q=None, taken=None):
        return int(picture[0, 0, 0]), step, score, q if q is None else q.tolist(), taken

    def q_function(stacks):
        return torch.tensor([[stacks[0].item(), 1.5]])

    monkeypatch.setattr(ValueBars, "draw", draw)
    assert film(GymEnv("export_envs:Counting"), q_function, 10)[:4] == [
        (0, 0, 0, [0, 1.5], 1),
        (60, 1, 1, [1, 1.5], 1),
        (120, 2, 2, [2, 1.5], 0),
        (180, 3, 3, None, None),
    ]


def test_atari_is_filmed_in_colour():
    first = film(AtariEnv("breakout"), lambda stacks: torch.tensor([[0.0, 1, 0, 0]]), 2)[0]
    assert first.shape[0] == 420
    assert np.ptp(first[:, :320], axis=2).max() > 100


def test_the_action_taken_is_shown_among_very_many():
    picture, q = np.zeros((5, 5, 3), np.uint8), np.arange(100.0)
    q[1] = np.nan
    panel = ValueBars([str(action) for action in range(100)], picture)
    marked = (panel.draw(picture, 0, 0, q, taken=0) == (0xF2, 0xA3, 0x3C)).all(2)
    assert 0 < marked.any(1).sum() < len(marked) / MOST_BARS


@pytest.mark.slow
def test_eval_writes_both_formats_and_scores_the_same_episode(tmp_path, capsys):
    train(tmp_path / "run", *TINY)
    results = []
    for options in ("--episodes=1", f"--video={tmp_path}/a.gif", f"--video={tmp_path}/-b: c.MP4"):
        capsys.readouterr()
        main([str(tmp_path / "run"), "--json", "--max-steps=5", options])
        results.append(json.loads(capsys.readouterr().out))
    assert results[0] == results[1] == results[2]
    gif = frames_of(tmp_path / "a.gif")
    _, *mp4 = imageio_ffmpeg.read_frames(str(tmp_path / "-b: c.MP4"))
    assert len(gif) == len(mp4) == 5 + 25
    assert np.abs(np.frombuffer(mp4[3], np.uint8) - gif[3].ravel().astype(int)).mean() < 3


def test_a_fault_in_rendering_costs_neither_the_run_nor_an_old_video(tmp_path, capsys):
    run = tmp_path / "run"
    assert train(run, *COUNTING, "+env.kwargs.breaks=true", "eval.clip_steps=5")["finished"]
    assert "No more clips" in capsys.readouterr().out
    for name in ("old.gif", "old.mp4"):
        (tmp_path / name).write_text("old")
        with pytest.raises(RuntimeError, match="no ink"):
            main([str(run), "--video", str(tmp_path / name)])
        assert (tmp_path / name).read_text() == "old"
    with pytest.raises(UserError, match=r"\.gif or \.mp4"):
        main([str(run), "--video", str(tmp_path / "a.avi")])
    assert {path.name for path in tmp_path.iterdir()} == {"run", "old.gif", "old.mp4"}


@pytest.mark.slow
def test_clips_reach_tensorboard_for_each_seed_and_leave_training_alone(tmp_path):
    options = (*COUNTING, "eval.every=50%", "eval.epsilon=0.5", "seeds=2")
    plain = train(tmp_path / "plain", *options)
    filmed = train(tmp_path / "filmed", *options, "eval.clip_steps=2")
    assert filmed["weights_sha256"] == plain["weights_sha256"]
    clips = [
        EventAccumulator(str(tmp_path / "filmed" / seed)).Reload().Images("eval/clip")
        for seed in ("seed_0", "seed_1")
    ]
    assert [len(each) for each in clips] == [2, 2]
    frames = frames_of(io.BytesIO(clips[1][0].encoded_image_string))
    assert [frame[100, 0, 0] for frame in frames[:3]] == [0, 60, 120]


def test_clips_of_an_env_without_pictures_are_refused_before_training(tmp_path):
    with pytest.raises(UserError, match="cannot render"):
        train(tmp_path / "run", *TINY, "env=gym", "env.id=export_envs:Mixed", "eval.clip_steps=5")
    assert not (tmp_path / "run").exists()


def test_render_shows_each_step_in_a_window(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    import pygame

    shown = []
    monkeypatch.setattr(
        pygame.display, "flip", lambda: shown.append(pygame.display.get_surface().get_at((0, 100)))
    )
    train(tmp_path, *COUNTING)
    main([str(tmp_path), "--render", "--fps=100", "--max-steps=3"])
    assert [colour.r for colour in shown[:4]] == [0, 60, 120, 180]
    assert "over 1 episode " in capsys.readouterr().out
