"""CrossQ, Maxmin Q-learning and a count bonus, as docs/examples has them."""

import collections
import json
import re
import runpy
from pathlib import Path

import pytest
import torch
from harness import TINY, loop_of, settings

import dqn
from dqn.values import Atoms

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


class Interrupt(dqn.Callback):
    def on_tick(self, run):
        if run.step >= 130:
            raise InterruptedError


@pytest.mark.slow
@pytest.mark.parametrize("name", ["crossq", "maxmin", "counts"])
def test_it_is_short_and_public_and_resumes_exactly_with_three_seeds(name, tmp_path, capsys):
    text = (EXAMPLES / f"{name}.py").read_text(encoding="utf-8")
    assert len(text.splitlines()) < 50
    assert not re.findall(r"\._[a-z]\w*|from dqn\.\w+\.", text.replace("._replace", ""))
    parts = {"n_step": 1} | runpy.run_path(EXAMPLES / f"{name}.py")["PARTS"]
    common = {"overrides": TINY[1:], "total_steps": 200, "seeds": 3, "device": "cpu", **parts}

    def digests(folder):
        summaries = sorted((tmp_path / folder).glob("seed_*/summary.json"))
        return [json.loads(file.read_text())["weights_sha256"] for file in summaries]

    dqn.train(run_dir=tmp_path / "whole", **common)
    with pytest.raises(InterruptedError):
        dqn.train(run_dir=tmp_path / "broken", callbacks=[Interrupt()], **common)
    dqn.resume(tmp_path / "broken", **{k: v for k, v in parts.items() if k != "n_step"})
    assert digests("broken") == digests("whole")
    assert len(set(digests("whole"))) == 3
    assert not re.search("one after another|graph", capsys.readouterr().out)


def test_crossq_normalizes_each_seeds_states_and_next_states_together():
    parts = {"learner": {"_target_": "crossq.CrossQ"}, "torso": {"_target_": "crossq.Normed"}}
    config = settings(*TINY, "target=online").changed(n_step=1, scale_inputs=False, **parts)
    loop = loop_of(config.changed(seeds=2, total_steps=80, scale_values=False))
    loop.run()
    learner, targets = loop.learner, []
    batch = learner.replay.sample().content.map_obs(learner.encoder)
    learner.fit = lambda batch, target, weights: targets.append(target.mean())
    learner.learn(batch, None)
    predicted = learner.predict(batch)[0].q
    for member, rows in zip(learner.network.members(), (slice(8), slice(8, 16)), strict=True):
        both = torch.cat([batch.obs[rows], batch.next_obs[rows]])
        now, later = member.train()(both)[..., 0].chunk(2)
        expected = batch.reward[rows] + batch.discount[rows] * later.amax(1)
        torch.testing.assert_close(targets[0][rows], expected, atol=1e-4, rtol=0)
        torch.testing.assert_close(predicted[rows], now, atol=1e-4, rtol=0)


def test_maxmin_takes_the_least_member_and_trains_one_for_each_row():
    config = settings(*TINY, "torso=linear").changed(head={"_target_": "maxmin.Maxmin"})
    head = loop_of(config).learner.network.network.head
    assert head.expected(torch.tensor([[[9.0, 1, 8], [2, 3, 4]]])).tolist() == [[1, 2]]
    losses = head.loss(torch.tensor([[3.0, 5, 7]]).repeat(300, 1), Atoms(torch.ones(300, 1)))
    counts = collections.Counter(losses.tolist())
    assert counts == pytest.approx({2: 100, 8: 100, 18: 100}, abs=30)


def test_the_counts_are_each_seeds_visits_and_not_its_replays():
    losses = {"own": {"_target_": "counts.Counts", "planes": 16}}
    config = settings(*TINY, "env=gym", "env.id=FrozenLake-v1").changed(
        losses=losses, n_step=1, seeds=3
    )
    loop = loop_of(config.changed(total_steps=160))
    loop.run()
    learner, term = loop.learner, loop.learner.losses.terms["own"]
    stored = learner.ring.state_dict()["rows"]
    visits = [collections.Counter() for _ in range(3)]
    for row in (~stored["last"]).nonzero().flatten().tolist():
        visits[row % 12 // 4][stored["frames0"][row].item(), stored["action"][row].item()] += 1
    rows, _, batch = learner.replay.sample()
    expected = [
        visits[seed][stored["frames0"][row].item(), stored["action"][row].item()] ** -0.5
        for seed, own in enumerate(rows.tolist())
        for row in own
    ]
    assert term.call("bonus", batch).tolist() == pytest.approx(expected)
