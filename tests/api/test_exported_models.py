import contextlib
import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from export_envs import Levers
from gymnasium.vector.utils import concatenate, create_empty_array
from harness import settings

import dqn
from dqn.api.policies.export import export
from dqn.api.policies.exported import ExportedAgent
from dqn.cli.export import main
from dqn.common.errors import UserError
from dqn.config.building.build import build_learner
from dqn.config.building.parts import build_env
from dqn.envs import Envs
from dqn.runs import trust
from dqn.runs.folder import RunFolder

ENVS = {
    "vector": ("env=cartpole",),
    "atari": ("experiment=atari_cpu",),
    "dict": ("env=gym", "env.id=export_envs:Mixed", "env.workers=0"),
}
HEADS = ("scalar", "logistic", "categorical", "quantile", "implicit")
# Each head and each env at least once. DQN_TEST_ALL_EXPORTS=1 tries every pair.
PAIRS = list(zip(["atari", "vector", "dict", "vector", "vector"], HEADS, strict=True))
if os.environ.get("DQN_TEST_ALL_EXPORTS"):
    PAIRS = list(itertools.product(ENVS, HEADS))


def saved_agent(path, *overrides):
    """A run with random weights, and 16 stacks and masks from its env."""
    config, folder = settings(*overrides, "num_envs=2"), RunFolder(path)
    if "capacity" in config.replay:
        config = config.changed(replay=config.replay | {"capacity": 2000}, warmup_steps=10)
    with contextlib.closing(Envs(build_env(config), 2)) as envs:
        steps = [envs.reset()]
        for tick in range(40):
            mask = steps[-1].mask
            envs.send(np.array([tick % 2, 1]) if mask is None else mask.argmax(1))
            steps.append(envs.recv())
    weights = build_learner(config, envs.spaces, torch.device("cpu")).network.weights(0)
    path.mkdir()
    trust.remember(config.model_dump(), path)
    folder.save_config(config.model_dump())
    weights = {name: each + 0.1 * torch.randn_like(each) for name, each in weights.items()}
    folder.save_policy(weights, envs.spaces, 0)
    stack, inputs = envs.spaces.frame_stack, {}
    for index, field in enumerate(envs.spaces.fields):
        frames = np.concatenate([step.obs[index] for step in steps[::-1]])
        inputs[field.name] = (
            frames[:16] if stack == 1 else frames[: 16 * stack].reshape(16, stack, *field.shape)
        )
    if envs.spaces.masked:
        inputs["action_mask"] = np.concatenate([step.mask for step in steps])[:16]
    return inputs


def assert_same_as_policy(run, inputs, q_values, actions):
    policy = dqn.load(run)
    for row in range(16):
        obs = {name.rpartition(".")[2]: values[row] for name, values in inputs.items()}
        mask, obs = obs.pop("action_mask", None), obs.get("observation", obs)
        np.testing.assert_allclose(q_values[row], policy.q_values(obs), rtol=1e-4, atol=1e-4)
        np.testing.assert_array_equal(actions[row], policy.act(obs, mask), strict=False)
    assert len(np.unique(q_values, axis=0)) > 1


def assert_no_answer_for_invalid_rows(model, inputs):
    """Spoils one number in some rows of `export_envs.Mixed`. The other rows keep their answers."""
    spoilt = {name: values.copy() for name, values in inputs.items()}
    spoilt["action_mask"][0] = False
    spoilt["observation.label"][1:4] = 1, 7, -(2**40)  # The labels are 2 to 6.
    bad = 4
    if "observation.x" in spoilt:
        spoilt["observation.x"][4:7, 1], bad = (np.nan, np.inf, -np.inf), 7
    (q, actions), (good_q, good_actions) = model(spoilt), model(inputs)
    assert np.isnan(q[:bad]).all() and (actions[:bad] == -(2**31)).all()
    np.testing.assert_allclose(q[bad:], good_q[bad:], equal_nan=False)
    np.testing.assert_array_equal(actions[bad:], good_actions[bad:])


def through_onnx(folder, *overrides):
    inputs = saved_agent(folder / "run", *overrides)
    main([str(folder / "run"), "--out", str(folder / "out" / "agent.onnx")])
    (file,) = (folder / "out").iterdir()
    assert str(Path(dqn.__file__).parent).encode() not in file.read_bytes()
    session = onnxruntime.InferenceSession(file)
    assert {each.shape[0] for each in session.get_inputs()} == {"batch"}
    assert_same_as_policy(folder / "run", inputs, *session.run(["q_values", "action"], inputs))
    if "observation.label" in inputs:
        assert_no_answer_for_invalid_rows(lambda given: session.run(None, given), inputs)
        with pytest.raises(ValueError, match="action_mask"):
            session.run(None, {name: inputs[name] for name in list(inputs)[:-1]})


@pytest.mark.slow
@pytest.mark.parametrize(("env", "head"), PAIRS)
def test_onnx_acts_as_the_loaded_policy_does(tmp_path, env, head):
    extras = {
        "categorical": ["exploration=noisy"],
        "implicit": ["exploration=noisy", "dueling=max"],
    }
    through_onnx(tmp_path, *ENVS[env], f"head={head}", *extras.get(head, ()))


@pytest.mark.slow
@pytest.mark.parametrize(("place", "stack"), [("method", 1), ("joined", 2), ("tuple", 1)])
def test_masks_are_taken_as_the_env_gives_them(tmp_path, place, stack):
    keys = "env.id=export_envs:Levers", f"+env.kwargs.place={place}", f"env.frame_stack={stack}"
    saved_agent(tmp_path / "run", "env=gym", "env.workers=0", *keys)
    policy, env = dqn.load(tmp_path / "run"), Levers(place)
    shown = [(env.reset(seed=seed)[0], env.action_masks(), env.open) for seed in range(16)]
    observations, masks, only_legal = (list(column) for column in zip(*shown, strict=True))
    masks = np.array(masks) if place == "method" else None
    acted = [policy.act(obs, None if masks is None else mask) for obs, mask, _ in shown]
    np.testing.assert_array_equal(acted, only_legal)

    space = env.observation_space
    batch = concatenate(space, observations, create_empty_array(space, 16))
    if stack > 1:
        batch = {key: np.stack([rows[::-1], rows], 1) for key, rows in batch.items()}
    for form in (batch, observations)[: 3 - stack]:
        np.testing.assert_array_equal(policy.act_batch(form, masks), only_legal)

    inputs = {field.name: field.pick(batch).astype(field.dtype) for field in policy.spaces.fields}
    inputs |= {} if masks is None else {"action_mask": masks}
    agent = ExportedAgent(policy)
    assert list(agent.sample_inputs(1)) == list(inputs)
    np.testing.assert_array_equal(agent(*map(torch.from_numpy, inputs.values()))[1], only_legal)
    if place == "joined":  # An export takes seconds, and other tests have masks as an input.
        export(policy, tmp_path / "agent.onnx")
        [actions] = onnxruntime.InferenceSession(tmp_path / "agent.onnx").run(["action"], inputs)
        np.testing.assert_array_equal(actions, only_legal)


@pytest.mark.slow
def test_a_table_exports(tmp_path):
    through_onnx(tmp_path, *ENVS["dict"], "+env.kwargs.discrete=true", "learner=tabular")


def test_a_table_has_no_answer_for_a_state_that_it_lacks(tmp_path):
    inputs = saved_agent(
        tmp_path / "run", *ENVS["dict"], "+env.kwargs.discrete=true", "learner=tabular"
    )
    inputs["observation.flags"][0, 0], policy = 2, dqn.load(tmp_path / "run")
    _, actions = ExportedAgent(policy)(*map(torch.from_numpy, inputs.values()))
    assert (actions[:2, 0] == -(2**31)).tolist() == [True, False]
    with pytest.raises(UserError, match="outside its space"):
        policy.act({"label": 2, "flags": [2, 0, 0]}, "all")


@pytest.mark.slow
def test_pt2_runs_without_this_package(tmp_path):
    inputs = saved_agent(tmp_path / "run", *ENVS["dict"], "head=categorical", "exploration=noisy")
    export(dqn.load(tmp_path / "run"), tmp_path / "agent.pt2")
    torch.save([torch.from_numpy(each) for each in inputs.values()], tmp_path / "in.pt")
    code = (
        "import gc, os, sys; gc.disable(); sys.modules['dqn'] = None; import torch;"
        "agent = torch.export.load('agent.pt2').module();"
        "torch.save([x.detach() for x in agent(*torch.load('in.pt'))], 'out.pt'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    outputs = [each.numpy() for each in torch.load(tmp_path / "out.pt")]
    assert_same_as_policy(tmp_path / "run", inputs, *outputs)

    agent = torch.export.load(tmp_path / "agent.pt2").module()
    assert_no_answer_for_invalid_rows(
        lambda given: [x.detach().numpy() for x in agent(*map(torch.from_numpy, given.values()))],
        inputs,
    )


def test_only_the_older_frames_of_a_stack_may_be_padding(tmp_path):
    inputs = saved_agent(tmp_path / "run", *ENVS["dict"], "env.frame_stack=2")
    inputs["observation.label"][:4] = [[0, 2], [2, 0], [1, 2], [6, 6]]
    _, actions = ExportedAgent(dqn.load(tmp_path / "run"))(*map(torch.from_numpy, inputs.values()))
    assert (actions[:4, 0] == -(2**31)).tolist() == [False, True, True, False]


@pytest.mark.parametrize(
    ("hook", "name", "cause"),
    [
        (lambda q: q + torch.rand_like(q), "agent.pt2", "gives other values"),
        (lambda q: torch.from_numpy(q.numpy()), "agent.pt2", "cannot be exported"),
        (lambda q: q, "policy.pt", "ends in .onnx or .pt2"),
    ],
)
def test_a_bad_export_leaves_no_file(tmp_path, hook, name, cause):
    saved_agent(tmp_path / "run", *ENVS["vector"], "head=logistic")
    policy = dqn.load(tmp_path / "run")
    policy.q_function.network.network.register_forward_hook(lambda module, inputs, q: hook(q))
    with pytest.raises(UserError, match=cause):
        export(policy, tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_an_existing_file_is_never_replaced(tmp_path):
    saved_agent(tmp_path / "run", *ENVS["vector"], "head=logistic")
    (tmp_path / "old.onnx").write_text("old")
    (tmp_path / "link.pt2").symlink_to(tmp_path / "nowhere")
    for name in ("old.onnx", "link.pt2"):
        with pytest.raises(UserError, match="already exists"):
            main([str(tmp_path / "run"), "--out", str(tmp_path / name)])
    policy, late = dqn.load(tmp_path / "run"), tmp_path / "late.pt2"
    network = policy.q_function.network.network
    network.register_forward_hook(lambda *_: late.write_text("old") and None)
    with pytest.raises(UserError, match="has been made meanwhile"):
        dqn.export(policy, late)
    assert (tmp_path / "old.onnx").read_text() == late.read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 4
