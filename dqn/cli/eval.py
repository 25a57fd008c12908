"""`dqn eval`: play episodes with a trained agent."""

import argparse
import contextlib
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from dqn.common.errors import UserError

if TYPE_CHECKING:
    from dqn.api.policy import Policy
    from dqn.config.settings import Settings
    from dqn.training.evaluation import Scores


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="dqn eval", description="Play with a trained agent.")
    parser.add_argument("run", metavar="RUN", help="the run folder")
    parser.add_argument("--episodes", type=float, metavar="N", help="(default: eval.episodes)")
    parser.add_argument("--best", action="store_true", help="the best policy, not the latest")
    parser.add_argument("--epsilon", type=float, metavar="E", help="(default: eval.epsilon)")
    parser.add_argument("--max-steps", type=float, metavar="N", help="(default: eval.max_steps)")
    parser.add_argument("--seed", type=int, help="picks the episodes (default: the run's seed)")
    parser.add_argument("--device", default="cpu", help="(default: cpu)")
    parser.add_argument(
        "--video", type=Path, metavar="FILE", help="film one episode, or --episodes: .gif or .mp4"
    )
    parser.add_argument("--fps", type=float, help="steps a second (default: the env's own pace)")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--trust", action="store_true", help="run the code that RUN names")
    arguments = parser.parse_args(argv)
    if arguments.fps is not None and not (arguments.video and 0.1 <= arguments.fps <= 1000):
        raise UserError("--fps goes with --video, and is a number from 0.1 to 1000.")
    if arguments.video and arguments.episodes is None:
        arguments.episodes = 1

    # Whatever a user's env prints must stay out of the JSON.
    with contextlib.redirect_stdout(sys.stderr):
        scores = _play(arguments)
    if arguments.json:
        print(json.dumps({"return_mean": scores.mean, "return_std": scores.std} | vars(scores)))
        return
    print(
        f"return {scores.mean:.5g} ± {scores.std:.3g} over {len(scores.returns)} episodes "
        f"(from {min(scores.returns):.5g} to {max(scores.returns):.5g})"
    )
    if scores.capped:
        print(f"{scores.capped} of them were stopped at {max(scores.lengths):,} steps.")


def _play(arguments: argparse.Namespace) -> "Scores":
    import torch

    from dqn.api.stored import load, open_settings
    from dqn.config.parts import build_env
    from dqn.envs import Envs
    from dqn.envs.batch import Purpose
    from dqn.runs.folder import RunFolder
    from dqn.training.evaluation import evaluate

    settings = open_settings(RunFolder(arguments.run), arguments.trust)
    given = {key: value for key, value in vars(arguments).items() if value is not None}
    protocol = {key: given.get(key, value) for key, value in settings.eval}
    settings = settings.changed(
        eval=protocol, seed=given.get("seed", settings.seed), device=arguments.device
    )
    policy = load(arguments.run, arguments.best, settings.device, arguments.trust)
    torch.set_num_threads(1)
    if arguments.video:
        return _film(settings, policy, arguments.video.expanduser(), arguments.fps)
    episodes = settings.eval.episodes
    envs = Envs(build_env(settings), min(episodes, settings.eval.num_envs), [settings.seed])
    with contextlib.closing(envs):
        (scores,) = evaluate(
            policy.q_function,
            envs,
            (Purpose.REVIEW,),
            episodes,
            settings.eval.max_steps,
            settings.eval.epsilon,
            policy.device,
        )
    return scores


def _film(settings: "Settings", policy: "Policy", path: Path, fps: float | None) -> "Scores":
    from dqn.config.parts import build_env
    from dqn.envs.batch import Purpose
    from dqn.video.camera import Camera
    from dqn.video.writers import video_file

    protocol = settings.eval
    with contextlib.closing(Camera(build_env(settings))) as camera:
        camera.fps = fps or camera.fps
        with video_file(path, camera.fps) as write:
            scores = camera.film(
                policy.q_function,
                write,
                settings.seed,
                (Purpose.REVIEW,),
                protocol.episodes,
                protocol.max_steps,
                protocol.epsilon,
                policy.device,
            )
    print(f"The video is {path}")
    return scores
