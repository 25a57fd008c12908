"""`dqn eval`: play episodes with a trained agent."""

import argparse
import contextlib
import dataclasses
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dqn.common.errors import UserError

if TYPE_CHECKING:
    from dqn.api.policies.policy import Policy
    from dqn.config.settings import Settings
    from dqn.envs import EnvSpec
    from dqn.training.evaluation import Cap, Scores


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="dqn eval", description="Play with a trained agent.")
    parser.add_argument("run", metavar="RUN", help="the run folder")
    parser.add_argument(
        "--episodes", type=float, metavar="N", help="(default: eval.episodes, or 10)"
    )
    parser.add_argument("--best", action="store_true", help="the best policy, not the latest")
    parser.add_argument("--epsilon", type=float, metavar="E", help="(default: eval.epsilon)")
    parser.add_argument("--max-steps", type=float, metavar="N", help="cut episodes at this step")
    parser.add_argument("--seed", type=int, help="picks the episodes (default: the run's seed)")
    parser.add_argument(
        "--opponent",
        action="append",
        metavar="WHO",
        help="in a two-player game: random, a run folder or module:function (default: the run's)",
    )
    parser.add_argument("--device", default="cpu", help="(default: cpu)")
    parser.add_argument(
        "--video", type=Path, metavar="FILE", help="film one episode, or --episodes: .gif or .mp4"
    )
    parser.add_argument(
        "--render", action="store_true", help="show one episode, or --episodes, in a window"
    )
    parser.add_argument("--fps", type=float, help="steps a second (default: the env's own pace)")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--trust", action="store_true", help="run the code that RUN names")
    arguments = parser.parse_args(argv)
    watching = arguments.video or arguments.render
    if arguments.fps is not None and not (watching and 0.1 <= arguments.fps <= 1000):
        raise UserError("--fps goes with --video or --render, and is a number from 0.1 to 1000.")
    if watching and arguments.episodes is None:
        arguments.episodes = 1

    # Whatever a user's env prints must stay out of the JSON.
    with contextlib.redirect_stdout(sys.stderr):
        scores = _play(arguments)
    from dqn.training.evaluation.results import shown

    if arguments.json:
        keys = "return_mean", "return_std", "return_se", "returns", "lengths", "capped"
        print(json.dumps({key: getattr(scores, key) for key in keys}))
        return
    count = len(scores.returns)
    played, legend = ("episodes", "; ± is the standard error") if count > 1 else ("episode", "")
    print(
        f"return {shown(scores.return_mean, scores.return_se, scores.capped)} over {count} "
        f"{played} (from {min(scores.returns):.5g} to "
        f"{max(scores.returns):.5g}{legend})"
    )
    if scores.cut:
        print(scores.cut_note)


def _play(arguments: argparse.Namespace) -> "Scores":
    import torch

    from dqn.api.stored import load, open_settings
    from dqn.runs.folder import RunFolder
    from dqn.training.evaluation import Cap
    from dqn.training.evaluation.budget import EPISODES

    folder = RunFolder(arguments.run)
    settings = open_settings(folder, arguments.trust)
    given = {key: value for key, value in vars(arguments).items() if value is not None}
    protocol = {key: given.get(key, value) for key, value in settings.eval}
    spec = _spec(settings, arguments)
    if protocol["episodes"] == "auto":
        protocol["episodes"] = EPISODES * spec.episodes_factor
    settings = settings.changed(
        eval=protocol, seed=given.get("seed", settings.seed), device=arguments.device
    )
    policy = load(arguments.run, arguments.best, settings.device, arguments.trust)
    torch.set_num_threads(1)
    known = (folder.load_summary() or {}).get("eval_cap")
    cap = Cap.after_run(settings.eval.max_steps, spec, settings.total_steps, known)
    at_once = min(settings.eval.episodes, settings.eval.num_envs)
    if not (arguments.render or arguments.video):
        return _score(settings, spec, policy, cap, at_once)
    watch = _show if arguments.render else _film
    scores = watch(settings, spec, policy, cap, arguments)
    if scores.cut and cap.steps < cap.reach:
        # Whether they end later is found out without pictures, which take far longer.
        _score(settings, spec, policy, cap, at_once)
        if cap.steps > scores.cap:
            return watch(settings, spec, policy, cap, arguments)
    return scores


def _spec(settings: "Settings", arguments: argparse.Namespace) -> "EnvSpec":
    from dqn.api.running.opponents import as_evaluated
    from dqn.config.building.parts import build_env, build_eval_env

    spec = build_eval_env(settings) or build_env(settings)
    return as_evaluated(spec, arguments.opponent, arguments.trust)


def _score(
    settings: "Settings", spec: "EnvSpec", policy: "Policy", cap: "Cap", at_once: int
) -> "Scores":
    from dqn.envs.batch import Purpose
    from dqn.training.evaluation import Greedy, evaluate
    from dqn.training.evaluation.envs import envs_for

    player, protocol = Greedy(policy.q_function, policy.device), settings.eval
    with envs_for(policy.spaces, spec, at_once, settings.seed) as envs:
        stream = (Purpose.REVIEW,)
        return evaluate(player, envs, stream, protocol.episodes, cap, protocol.epsilon)[0]


def _show(
    settings: "Settings",
    spec: "EnvSpec",
    policy: "Policy",
    cap: "Cap",
    arguments: argparse.Namespace,
) -> "Scores":
    from dqn.runs.foreign import evaluation_env
    from dqn.video.window import window

    modes = []
    if "kwargs" in settings.env and (env := spec.make_one()) is not None:
        with contextlib.closing(env):
            modes = env.metadata.get("render_modes", [])
    if "human" in modes and "rgb_array" not in modes and not arguments.video:
        # It gives no pictures, but has a display of its own.
        kwargs = evaluation_env(settings.env, settings.eval.env)["kwargs"] or {}
        changes = {"kwargs": kwargs | {"render_mode": "human"}, "workers": 0}
        protocol = settings.eval.model_dump() | {"env": settings.eval.env | changes}
        shown = _spec(settings.changed(eval=protocol), arguments)
        return _score(settings, shown, policy, dataclasses.replace(cap, scouts=False), 1)
    with window(spec.name) as show:
        return _film(settings, spec, policy, cap, arguments, show)


def _film(
    settings: "Settings",
    spec: "EnvSpec",
    policy: "Policy",
    cap: "Cap",
    arguments: argparse.Namespace,
    show: Callable[[Any, float], None] | None = None,
) -> "Scores":
    from dqn.envs.batch import Purpose
    from dqn.envs.fit import require_fit
    from dqn.training.evaluation import Greedy
    from dqn.video.camera import Camera
    from dqn.video.writers import video_file

    path = arguments.video and arguments.video.expanduser()
    protocol = settings.eval.episodes, cap, settings.eval.epsilon
    with contextlib.closing(Camera(spec)) as camera, contextlib.ExitStack() as stack:
        require_fit(policy.spaces, camera.spaces, spec.name)
        camera.fps = arguments.fps or camera.fps
        store = stack.enter_context(video_file(path, camera.fps)) if path else None

        def write(frame: Any) -> None:
            if store:
                store(frame)
            if show:
                show(frame, camera.fps)

        player = Greedy(policy.q_function, policy.device)
        scores = camera.film(player, write, settings.seed, (Purpose.REVIEW,), *protocol)
    if path:
        print(f"The video is {path}")
    return scores
