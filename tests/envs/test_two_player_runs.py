"""Whole runs on games: opponents, refusals, resuming, trust and what is done with the policy."""

import json
import shutil

import numpy as np
import pytest
import small_games
import torch
from pettingzoo.classic.rps import rps
from pettingzoo.classic.tictactoe import tictactoe
from run_tools import stopped_at
from scripted import valuing
from small_games import Nim, perfect, takes_one, takes_three

import dqn
from dqn.api.running.opponents import as_evaluated
from dqn.cli.eval import main as dqn_eval
from dqn.common.errors import UserError
from dqn.envs import Envs, GymEnv, TwoPlayerEnv
from dqn.runs.folder import RunFolder
from dqn.runs.foreign import foreign_names
from dqn.training.evaluation import Cap, Greedy, evaluate

NIM = ("env=two_player", "env.id=small_games:Nim", "+env.kwargs.again=false")
BRIEF = {
    **{"total_steps": 300, "num_envs": 4, "batch_size": 8, "steps_per_update": 16},
    **{"warmup_steps": 50, "eval": {"every": 150, "episodes": 4, "final_episodes": 4}},
}


def scores_of(agent, game, opponents, episodes=4, at_once=3):
    """Of the function `agent`, from the pile to the action."""

    def values(stacks):
        return torch.eye(3)[
            [agent({"observation": pile}) for pile in stacks[-1].clamp(min=1).flatten().tolist()]
        ]

    envs = Envs(as_evaluated(game, opponents), at_once)
    [scores] = evaluate(Greedy(valuing(values)), envs, (0,), episodes, Cap(100))
    envs.close()
    return scores


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A table that has solved plain Nim. Other tests have another account, so do not trust it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("trainer")))
        overrides = [*NIM, "learner=tabular", "total_steps=5000", "eval.every=50%"]
        return dqn.train(overrides=overrides, run_dir=tmp_path_factory.mktemp("nim") / "run")


@pytest.mark.parametrize("at_once", [1, 3, 8])
def test_evaluation_goes_through_both_sides_and_every_opponent(at_once):
    game = TwoPlayerEnv(Nim, {"again": False, "stones": 4})
    scores = scores_of(perfect, game, [perfect, takes_one], 8, at_once)
    # Four stones lose for the first player, unless the other errs.
    assert scores.returns == [-1, 1, 1, 1] * 2
    assert [(info["opponent"], info["seat"]) for info in scores.infos[:4]] == [
        *[("perfect", 0), ("perfect", 1), ("takes_one", 0), ("takes_one", 1)]
    ]
    assert as_evaluated(game, [perfect, takes_one]).figures(scores.returns, scores.infos) == {
        **{"eval/wins": 0.75, "eval/draws": 0, "eval/losses": 0.25},
        **{"eval/return_as_player_1": 0, "eval/return_as_player_2": 1},
        **{"eval/return_against_perfect": 0, "eval/return_against_takes_one": 1},
    }


@pytest.mark.parametrize("mask_in", ["observation", "info"])
def test_an_opponents_double_moves_count_even_if_the_agent_never_moves(mask_in):
    def greedy(observation, action_mask):
        return action_mask.sum() - 1

    game = TwoPlayerEnv(Nim, {"stones": 6, "mask_in": mask_in})
    # The opponent pays 0.25 for each three that it takes. First it finds five stones, then all six.
    assert scores_of(takes_one, game, greedy).returns == [0.25 - 1.125, 0.25 - 0.75] * 2


def test_an_opponents_illegal_move_is_reported():
    with pytest.raises(UserError, match="the opponent takes_three chose 2, an illegal action"):
        scores_of(takes_one, TwoPlayerEnv(Nim, {"stones": 3}), takes_three)


@pytest.mark.parametrize(
    ("opponent", "message"),
    [
        ("randon", "not random, module:function or an existing run folder"),
        ("small_games:nobody", "cannot be imported"),
        (lambda board, depth: 0, "must be a function of the observation"),
        (3, "must be a function of the observation"),
    ],
)
def test_an_impossible_opponent_is_refused(opponent, message):
    with pytest.raises(UserError, match=message):
        as_evaluated(TwoPlayerEnv(Nim), opponent)


@pytest.mark.parametrize(
    ("game", "keys", "message"),
    [
        (small_games.ThreePlayers, {}, "has 3 possible_agents"),
        (small_games.NobodyLoses, {}, "not zero-sum: one move gave .* 1.0, and .* 0"),
        (small_games.Continuous, {}, "continuous actions"),
        (small_games.Lopsided, {}, "different action spaces"),
        (rps.env, {}, "move simultaneously"),
        (rps.parallel_env, {}, "move simultaneously"),
        ("CartPole-v1", {}, "names no game.*use env=gym"),
        ("gymnasium.envs.toy_text:TaxiEnv", {}, "must give a pettingzoo.AECEnv.*use env=gym"),
        (Nim, {"frame_stack": 2}, "no meaning in self-play"),
    ],
)
def test_a_game_of_another_kind_is_refused_with_the_reason(game, keys, message):
    with pytest.raises(UserError, match=message):
        TwoPlayerEnv(game, **keys).make(1)


@pytest.mark.parametrize(
    "name", ["pettingzoo.classic.tictactoe.tictactoe:env", "classic/tictactoe"]
)
def test_a_game_given_as_a_gymnasium_env_names_the_override(name):
    with pytest.raises(UserError, match=r"is a PettingZoo game\. Use env=two_player"):
        GymEnv(name).make(1)
    assert TwoPlayerEnv(name).spaces.actions.count == 9


def test_the_curve_and_the_verdict_come_from_games_against_the_opponent(trained):
    # Six of seven piles are won by whoever starts, and random play gives many of those away.
    assert trained.summary["eval_return_mean"] > 0.5
    assert abs(trained.summary["random_return_mean"]) < 0.25
    assert trained.summary["verdict"] is None
    assert all(games > 20 and games % 2 == 0 for games in trained.evaluations["episodes"])
    policy = dqn.load(trained.path, best=True, trust=True)
    game = {"id": Nim, "kwargs": {"again": False, "stones": 6}}
    assert dqn.evaluate(policy, game, 4, opponents=perfect).tolist() == [1, -1, 1, -1]
    assert policy.act({"observation": 6, "action_mask": np.ones(3, np.int8)}) == 1


def test_a_trained_opponent_is_met_after_a_random_opening(trained):
    game = {"id": Nim, "kwargs": {"again": False, "stones": 7}}
    varied = dqn.evaluate(trained.policy, game, 40, opponents=trained.policy)
    assert set(varied[::2]) == set(varied[1::2]) == {-1, 1}
    plain = dqn.evaluate(trained.policy, game | {"random_opening": 0}, 4, opponents=trained.policy)
    assert plain.tolist() == [1, -1, 1, -1]


def test_dqn_eval_takes_another_run_as_its_opponent_and_films(trained, tmp_path, capsys):
    other = shutil.copytree(trained.path, tmp_path / "other")
    film = ["--video", str(tmp_path / "a.gif"), "--episodes", "2", "--json"]
    dqn_eval([str(trained.path), "--trust", "--opponent", str(other / "best.pt"), *film])
    assert len(json.loads(capsys.readouterr().out)["returns"]) == 2
    assert (tmp_path / "a.gif").stat().st_size


def test_an_opponent_is_trusted_no_more_than_any_other_name(trained):
    node = {"_target_": "dqn.envs.TwoPlayerEnv", "id": "<env: Nim>"}
    assert not foreign_names(node | {"opponents": ["random"]}, ("env",))
    for opponents in ("os:getcwd", ["random", "os:getcwd"]):
        assert foreign_names(node | {"opponents": opponents}, ("env",)) == {"os:getcwd"}
    with pytest.raises(UserError, match=r"the opponent .* names code from outside dqn"):
        as_evaluated(TwoPlayerEnv(Nim), trained.path)
    with pytest.raises(UserError, match="this game has"):
        as_evaluated(TwoPlayerEnv(tictactoe.env), trained.path, trust=True)


def test_the_path_of_an_opponent_is_stored_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    node = TwoPlayerEnv.embed({"opponents": ["random", "runs/a", "small_games:perfect"]})
    assert node["opponents"] == ["random", str(tmp_path / "runs/a"), "small_games:perfect"]


@pytest.mark.slow
@pytest.mark.parametrize("make", [tictactoe.env, lambda: lambda: Nim(), small_games.Unrepeatable])
def test_a_game_or_its_maker_can_be_passed_and_passed_again(make, tmp_path):
    game = make()
    run = dqn.train(game, run_dir=tmp_path / "a", torso={"hidden": [8]}, cpu_graphs=False, **BRIEF)
    run = dqn.resume(run.path, env=game, total_steps=400)
    assert run.policy.spaces.two_player
    assert len(dqn.evaluate(run.policy, game, 2)) == 2
    assert not getattr(game, "closed", False)


@pytest.mark.slow
def test_a_resumed_run_of_two_seeds_ends_as_an_unbroken_one(tmp_path):
    keys = BRIEF | {"seeds": 2, "torso": {"hidden": [8]}, "overrides": NIM[:2]}
    whole = dqn.train(run_dir=tmp_path / "whole", cpu_graphs=False, **keys)
    with stopped_at(200):
        dqn.train(run_dir=tmp_path / "broken", **keys)
    broken = dqn.resume(tmp_path / "broken")
    for ours, theirs in zip(whole.seeds, broken.seeds, strict=True):
        weights = [RunFolder(run.path).load_policy(False)["weights"] for run in (ours, theirs)]
        torch.testing.assert_close(*weights, rtol=0, atol=0)
        for table, column in (("episodes", "return"), ("evaluations", "return_mean")):
            assert list(getattr(ours, table)[column]) == list(getattr(theirs, table)[column])
