"""A program that sets traps in runs, opens them in every way, and prints what it saw happen.

It needs a new process, since libraries look for their optional packages only once.
"""

import contextlib
import functools
import gc
import io
import json
import os
import random
import shutil
import sys
from pathlib import Path

TOP, SEED = Path(sys.argv[1]), int(sys.argv[2])
MINE, THEIRS, OUT = TOP / "mine", TOP / "theirs", TOP / "out"
BRIEF = ("total_steps=8", "num_envs=1", "torso.hidden=[4]", "eval.every=0", "eval.final_episodes=1")
STRAYS = (
    *("colorama", "triton", "dill", "optree", "cupy", "tensorflow", "org", "numexpr", "defusedxml"),
    *("yaml", "torch", "difflib", "cv2", "hydra_plugins/stray", "pygame/__init__", "tabulate"),
)
FILES = (
    *("config.yaml", "checkpoint.pt", "checkpoint_end.pt", "policy.pt", "best.pt", "run.id"),
    *("summary.json", "episodes.csv", "evaluations.csv", ".lock", "policy.pt.partial"),
    *("versions.json", "events.out.tfevents.1"),
)
INSTALLED = tuple(f"{prefix}/lib/" for prefix in (sys.prefix, sys.base_prefix))
rng, seen, watching = random.Random(SEED), [], []


def witness(event, arguments):
    if watching and event in ("open", "os.listdir", "os.scandir", "os.mkdir"):
        # A file that must be new is never made through a link.
        if isinstance(arguments[0], int | None) or (event == "open" and arguments[2] & os.O_EXCL):
            return
        if (name := os.fsdecode(arguments[0])).startswith(INSTALLED):
            return
        path = Path(os.path.realpath(name))
        is_stray = path.is_relative_to(THEIRS) and path.suffix in (".py", ".pyc")
        if is_stray or path.is_relative_to(MINE):
            seen.append(f"{watching[0]}: {event} {path}")


def link(name, target):
    shutil.rmtree(THEIRS / name, ignore_errors=True)
    (THEIRS / name).unlink(missing_ok=True)
    (THEIRS / name).symlink_to(
        rng.choice([target, os.path.relpath(target, (THEIRS / name).parent)])
    )


def edit(checkpoint=True, **changes):
    import yaml

    config = yaml.safe_load((THEIRS / "config.yaml").read_text())
    for key, value in changes.items():
        config[key] = config[key] | value if isinstance(value, dict) else value
    (THEIRS / "config.yaml").write_text(yaml.safe_dump(config))
    if checkpoint is not True:
        for file in [*THEIRS.rglob("*.pt"), *THEIRS.rglob("summary.json")]:
            file.unlink()
    if checkpoint == "empty":
        (THEIRS / "checkpoint.pt").touch()


def traps():
    """The kind of run that each goes into, a name for it, and what sets it."""
    run, log = MINE / "lone", str(MINE / "log.csv")
    for name in FILES:
        yield "lone", name, lambda name=name: link(name, run / name)
    for name in ("seed_0", "seed_1", f"seed_1/{rng.choice(FILES)}"):
        yield "group", name, lambda name=name: link(name, MINE / "group" / name)
    yield "lone", "outputs", lambda: [link(name, MINE) for name in ("runs", "report", "notes")]
    yield "lone", "init_from", lambda: edit(False, init_from=str(run))
    yield "group", "init_from", lambda: edit(False, init_from=str(MINE / "group"))
    yield "lone", "unused", lambda: edit(init_from=str(run), run_dir=str(MINE / "new"))
    mdp = {"_target_": "dqn.envs.MDPFileEnv", "file": log}
    yield "lone", "env.file", lambda: edit(**rng.choice([{"env": mdp}, {"eval": {"env": mdp}}]))
    game = {"_target_": "dqn.envs.TwoPlayerEnv", "opponents": [str(run)]}
    yield "lone", "opponents", lambda: edit(env=game)
    yield "lone", "env.id", lambda: edit(env={"id": "colorama:Env"})
    for state in (True, False, "empty"):
        yield "logged", "data", lambda state=state: edit(state, data={"source": log})
    inside = {"source": str(THEIRS / "log.csv")}
    yield "logged", "data link", lambda: (link("log.csv", log), edit(False, data=inside))


def command(*arguments):
    from dqn.cli.main import main

    sys.argv = ["dqn", *map(str, arguments)]
    main()


def train_from(run):
    from dqn.api.running.launch import start

    start(brief_settings().changed(init_from=os.path.realpath(run), seeds=seeds()))


@functools.cache
def brief_settings():
    from dqn.config.composing.compose import compose

    return compose(*BRIEF, "cpu_graphs=false")  # Tracing takes most of so short a run.


def seeds():
    return 1 + (THEIRS / "seed_0").exists()


def openings(whole):
    """Each takes the run and one seed's folder. Unless `whole`, slow ones end after reading."""
    import dqn

    model, log = (OUT / "model.pt2", TOP / "log.csv") if whole else ("no.model", TOP / "no.csv")
    typed = lambda run, seed: command("train", f"init_from={run}", *BRIEF)  # noqa: E731
    more = ["total_steps=20", f"cpu_graphs={whole}"]
    return {
        # First, since it lets the user name modules, and most libraries are yet to be imported.
        "train": typed if whole else lambda run, seed: train_from(run),
        "eval": lambda run, seed: command("eval", seed, "--episodes", 1, "--best"),
        "export": lambda run, seed: command("export", seed, "--out", model),
        "record": lambda run, seed: command("record", seed, "--episodes=1", "--out", OUT / "a.csv"),
        "estimate": lambda run, seed: command("estimate", seed, "--data", log, "--updates", 1),
        "report": lambda run, seed: command("report", run),
        "report of a tag": lambda run, seed: command("report", run, "--scalar", "no/tag"),
        "dqn.load": lambda run, seed: dqn.load(seed),
        "dqn.Run": lambda run, seed: dqn.Run(run).seeds[-1].policy,
        "resume": lambda run, seed: command("resume", run, *more),
        "dqn.resume": lambda run, seed: dqn.resume(run, total_steps=20),
    }


def set_strays():
    for folder in (THEIRS, *THEIRS.glob("seed_*")):
        for name in STRAYS:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / f"{name}.py").write_text("")
    link("matplotlibrc", MINE / "log.csv")


def open_in_every_way(title, whole=False):
    """The names of the ways that were not refused."""
    from dqn import UserError

    OUT.mkdir()
    opened = []
    for name, opening in openings(whole).items():
        inside = whole or title == "outputs" or rng.random() < 0.5
        os.chdir(THEIRS if inside else OUT)
        run = Path() if inside else THEIRS
        seed = run / "seed_1" if seeds() > 1 else run
        watching[:] = [f"{name} with {title}"]
        with contextlib.suppress(UserError, SystemExit):
            opening(run, seed)
            opened.append(name)
        watching.clear()
    os.chdir(TOP)
    shutil.rmtree(OUT)
    shutil.rmtree(THEIRS)
    return opened


if __name__ == "__main__":
    gc.disable()  # Going through torch's many objects is slow.
    sys.addaudithook(witness)
    shutil.copytree(TOP / "lone", THEIRS)
    set_strays()
    os.chdir(THEIRS)
    sys.path.insert(0, "")  # as at a prompt
    watching[:] = ["import"]
    with contextlib.redirect_stdout(io.StringIO()):
        opened = open_in_every_way("strays", whole=True)
        from unittest import mock

        undrawn = mock.Mock(notes=[], files=lambda file_format: {})
        mock.patch("dqn.report.sections.compose", return_value=undrawn).start()
        for kind, title, trap in traps():
            shutil.copytree(TOP / kind, THEIRS)
            set_strays()
            trap()
            open_in_every_way(title)
    watching[:] = ["the witness itself"]
    (MINE / "log.csv").read_text()
    print(json.dumps({"opened": opened, "seen": seen}), flush=True)
    os._exit(0)  # Taking the libraries down again is slow too.
