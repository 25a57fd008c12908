"""How a part says which other parts it cannot go with. `docs/combinations.md` lists the result."""

from collections.abc import Mapping
from enum import Enum, auto


class Need(Enum):
    """Something that a run has, unless one of its choices lacks it."""

    NETWORK = auto()
    TARGET_NETWORK = auto()
    STORED_STEPS = auto()  # kept for a while, at the least, before they are learnt from
    REPLAY = auto()  # a learner that draws from `replay=`, and not from its latest rollout
    ENV = auto()
    OWN_PLAY = auto()
    LOG_ALONE = auto()  # no play is mixed in
    OWN_ENVS = auto()  # which it steps itself, each in one row, with unbroken episodes
    ENVS_ON_HOST = auto()  # no env of tensors
    NO_MEMORY = auto()
    REAL_GOALS = auto()
    ONE_PLAYER = auto()
    ONE_SEED = auto()
    ONE_AGENT = auto()  # no team
    FLAT_ACTIONS = auto()  # one fixed list of them
    FIXED_SHAPES = auto()  # no set or candidates in an observation


class Pairing:
    """The base of the parts that some others rule out.

    Attributes:
        needs: What it cannot do without, each with the reason to give if a run lacks that.
        lacks: What a run with this part does not have.
    """

    needs: Mapping[Need, str] = {}
    lacks: tuple[Need, ...] = ()
