import action_envs
import numpy as np
import pytest
from gymnasium import spaces

import dqn
from dqn.common.errors import UserError
from dqn.envs import GymEnv, Spaces, TeamEnv
from dqn.envs.action_arrays import LEVELS
from dqn.envs.actions import MAX_OPTIONS, Actions
from dqn.envs.fields import MAX_ROWS

SPACES = [
    spaces.MultiDiscrete([[4, 5], [6, 700]], start=[[1, -2], [0, 9]]),
    spaces.MultiBinary([3, 5]),
    spaces.MultiBinary(3),
    spaces.Box(-0.4, 0.3, (2, 2)),
    spaces.Box(np.float64([0, 5]), np.float64([1e9, 5]), dtype=np.float64),
    spaces.Box(-3, 1000, (2,), np.int32),
    spaces.Box(0, 1, ()),
    spaces.Tuple((spaces.Discrete(3, start=4), spaces.MultiBinary(2))),
    action_envs.Mixed.action_space,
]


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_every_index_is_an_action_of_the_space_and_leads_back(space):
    actions, rng = Actions.of(space), np.random.default_rng(0)
    assert Actions.from_description(actions.describe()) == actions
    last = np.array(actions.sizes) - 1
    for choices in [0 * last, last, *rng.integers(0, last + 1, (50, len(last)))]:
        action = actions.decode(actions.index(choices).tolist())
        assert space.contains(action)
        np.testing.assert_array_equal(actions.encode(action).round(), choices)


def test_a_range_has_its_ends_its_middle_and_fine_steps_between():
    values = Actions.of(spaces.Box(-2, 6, (1,))).decode(np.arange(LEVELS)[:, None]).ravel()
    assert values[[0, LEVELS // 2, -1]].tolist() == [-2, 2, 6]
    assert np.diff(values).max() == 8 / 64


def test_actions_are_flat_up_to_4096_combinations():
    assert Actions.of(spaces.MultiBinary(12)).options == (4096,)
    assert Actions.of(spaces.MultiDiscrete([17, 241])).options == (2, 241)
    assert Actions.of(spaces.MultiBinary(MAX_OPTIONS // 2)).options == (MAX_OPTIONS // 2, 2)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Box(-np.inf, 1, (2,)), r"without bounds.*Box\(-1, 1, shape\)"),
        (spaces.Dict(a=spaces.Box(0, np.finfo(np.float32).max)), "action.a is a Box without"),
        (spaces.Text(3), "is a Text, which is not supported"),
        (spaces.MultiDiscrete([2, 4097]), "4,097 actions in one dimension"),
        (spaces.MultiBinary(MAX_OPTIONS // 2 + 1), "the limit is 262,144"),
    ],
)
def test_an_action_space_with_no_meaning_is_refused(space, message):
    with pytest.raises(UserError, match=message):
        Actions.of(space)


def test_masks_of_dimensions_may_be_joined_or_in_a_tuple():
    actions = Actions.of(spaces.MultiDiscrete([2, 3, 1000]))
    parts = np.int8([0, 1]), np.int8([1, 0, 1]), np.arange(1000) == 7
    for mask in (parts, np.concatenate(parts)):
        assert np.argwhere(actions.legal(mask)).tolist() == [[0, 1], [1, 0], [1, 2], [2, 7]]
    with pytest.raises(UserError, match=r"of sizes \(2, 3, 1000\)"):
        actions.legal(np.ones(6000))


def spaces_of(spec):
    backend = spec.make(1)
    backend.close()
    again = Spaces.from_description(backend.spaces.describe())
    assert again.describe() == backend.spaces.describe()
    return again


def test_candidates_are_known_by_their_key_or_by_a_mask_of_just_their_rows():
    for env in (action_envs.Offers, action_envs.PaddedOffers, action_envs.Queue):
        assert spaces_of(GymEnv(env)).candidates == 0
    assert spaces_of(GymEnv(action_envs.Queue, candidates=False)).candidates is None
    assert spaces_of(GymEnv(action_envs.Crowd)).candidates is None


@pytest.mark.parametrize(
    ("env", "keys", "message"),
    [
        (action_envs.Offers, {"candidates": "time"}, "observation.time must be a Sequence"),
        (action_envs.Aim, {"candidates": True}, "its space must be Discrete"),
        (action_envs.Crowd, {"frame_stack": 2}, "use memory=gru"),
        (action_envs.Crowd, {"max_rows": 3}, "4 rows, and there is room for 3"),
        (action_envs.Crowd, {"kwargs": {"most": 10 * MAX_ROWS}}, "room for 4,096"),
    ],
)
def test_rows_that_cannot_be_read_are_refused(env, keys, message):
    with pytest.raises(UserError, match=message):
        GymEnv(env, **keys).make(1)


def test_a_team_s_reward_is_the_mean_over_agents_who_join_and_leave():
    def name_it(observations):
        return observations

    # Two agents earn 1 in each of three steps, and the third in one.
    assert dqn.evaluate(name_it, action_envs.Guessers, 3) == pytest.approx([7 / 3] * 3)


def test_agents_are_of_one_kind_if_they_share_a_role_and_their_spaces():
    team = spaces_of(TeamEnv(action_envs.Crew)).team
    assert [(kind.name, kind.masked) for kind in team.kinds] == [
        ("pilot", False),
        ("guesser", True),
    ]
    assert [kind for _, kind in team.agents] == [0, 1, 1, 1]


def test_a_tuple_over_agents_is_a_team_too():
    assert spaces_of(TeamEnv(action_envs.TupleGuessers)).agents == 2


def test_opponents_who_move_at_once_are_told_what_can_be_learnt(tmp_path):
    with pytest.raises(UserError, match="rewards add up to 0, so they are opponents"):
        dqn.train(action_envs.Rivals, run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()
