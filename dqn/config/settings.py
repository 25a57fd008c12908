"""Every key of a config, and the values it may take. The defaults are in `configs/` alone.

A key may be left out only where that means "none". What older runs lack, their migrations add.
"""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    PrivateAttr,
    TypeAdapter,
    ValidationError,
)

from dqn.common.checks import Count, CountOrZero, Fraction, NonNegative, Positive, explain
from dqn.common.dotted import with_dotted
from dqn.common.duration import Duration
from dqn.common.errors import UserError
from dqn.config.sources import Sources
from dqn.runs import FORMAT_VERSION
from dqn.runs.foreign import Node


def _between(low: int, high: int) -> Any:
    return Field(ge=low, le=high)


def _device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise ValueError("it must be auto, cpu, cuda or cuda:N")
    return name


def _plain(number: float) -> float:
    return int(number) if number.is_integer() else number


def _duration(value: Any) -> Any:
    Duration(value)
    return value


def _auto_or(low: int, high: int) -> AfterValidator:
    def check(value: Any) -> Any:
        if value == "auto":
            return value
        if isinstance(value, int | float) and low <= value <= high and value == int(value):
            return int(value)
        span = f"from {low} to {high:,}" if high < 10**15 else f"of {low} or more"
        raise ValueError(f"it must be auto or a whole number {span}")

    return AfterValidator(check)


def _or_schedule(name: str, kind: Any, origin: float = 0) -> PlainValidator:
    def check(value: Any) -> Any:
        number = TypeAdapter(kind).validate_python
        if not isinstance(value, dict):
            return number(value)
        from dqn.schedules import linear_schedule  # It brings torch, which a report does without.

        line = linear_schedule(name, value, origin=origin)
        return value | {"start": number(line.start), "end": number(line.end)}

    return PlainValidator(check)


def final_value(value: Any) -> Any:
    """A number as it is, or the one at which a schedule ends."""
    return value.get("end") if isinstance(value, dict) else value


def _text(value: Any) -> Any:
    """A folder may be called 1, which YAML reads as a number."""
    return str(value) if isinstance(value, int | float) else value


def _function(value: Any) -> Any:
    """A name becomes a node, so that it is imported, and trusted, as every other part is."""
    if isinstance(value, str):
        return {"_target_": value.strip(), "_partial_": True}
    if not (value is None or isinstance(value, dict)):
        raise ValueError("it must name a function, as module:function")
    return value


AutoOrCount = Annotated[Any, _auto_or(0, 10**15)]
OptionalPath = Annotated[Annotated[str, Field(min_length=1)] | None, BeforeValidator(_text)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


class EvalSettings(_Strict):
    every: Annotated[Any, AfterValidator(_duration)]
    episodes: Annotated[Any, _auto_or(1, 100_000)]
    final_episodes: Annotated[Any, _auto_or(1, 100_000)]
    num_envs: Annotated[int, _between(1, 4096)]
    epsilon: Fraction
    max_steps: Annotated[Any, _auto_or(1, 10**15)]
    clip_steps: Annotated[int, _between(0, 10_000)]
    env: dict[str, Any] = {}  # changes to the `env` node
    baseline: Annotated[Node | None, BeforeValidator(_function)] = None


class HoldoutSettings(_Strict):
    choose: Annotated[float, Field(ge=0, le=0.4)]
    estimate: Annotated[float, Field(ge=0, le=0.5)]


_FollowsTheActions = Literal[
    "num_envs",
    "steps_per_update",
    "lr",
    "n_step",
    "target_sync.period",
    "exploration.held",
    "exploration.epsilon.end",
    "exploration.epsilon.over",
    "optimizer.weight_decay",
    "optimizer.orthogonal",
    "warmup_steps",
]
FollowsTheSurvey = Literal[
    "gamma",
    "n_step",
    "cut_returns",
    "dead_moves",
    "env.hidden_limit",
    "replay.capacity",
    "exploration.epsilon.end",
    "exploration.held",
    "optimizer.weight_decay",
]
_Share = Annotated[str, Field(pattern=r"^\d+%$")]


class Settings(_Strict):
    format_version: int = FORMAT_VERSION
    experiment: str | None = None
    choices: dict[str, str] = {}  # the option of each config group, for people and reports
    # Values for other keys, if the env turns out to have factored actions. The start empties it.
    if_factored: dict[_FollowsTheActions, bool | int | float | _Share] = {}
    # The keys that were left to a survey of the env. The start empties this too.
    to_survey: list[FollowsTheSurvey] = []

    seed: CountOrZero
    seeds: Annotated[int, _between(1, 1000)]
    device: Annotated[str, AfterValidator(_device)]
    threads: AutoOrCount
    precision: Literal["auto", "float32", "bfloat16"]
    compress_replay: bool | Literal["auto"]
    cuda_graphs: bool
    cpu_graphs: bool
    deterministic: bool
    run_dir: OptionalPath
    init_from: OptionalPath
    checkpoint_every: AutoOrCount
    log_every: Count
    log_info: list[str] = []
    stop_at_return: float | None = None
    stop_if_diverged: bool
    play_back: bool
    extra_steps: bool
    eval: EvalSettings

    total_steps: Count
    effort: Annotated[float, Field(ge=0.1, le=100), AfterValidator(_plain)]
    num_envs: Annotated[int, _between(1, 16_384)]
    batch_size: Annotated[int, _between(1, 1_048_576)]
    steps_per_update: Annotated[float, Field(ge=0.001), AfterValidator(_plain)]
    warmup_steps: CountOrZero
    n_step: Annotated[int | Node, _or_schedule("n_step", Annotated[int, _between(1, 1000)])]
    cut_returns: bool | Literal["auto"]
    gamma: Annotated[float | Node, _or_schedule("gamma", Fraction, origin=1)]
    dead_moves: bool
    clip_rewards: bool
    scale_inputs: bool
    scale_values: bool
    lr: NonNegative
    lr_schedule: Any
    action_lr: Positive | Literal["auto"]
    bound_targets: bool | Literal["auto"]
    max_grad_norm: Positive | None
    dueling: Literal["none", "mean", "max"]
    stream_hidden: Annotated[int, _between(0, 65_536)]
    shared_hidden: Annotated[int, _between(0, 65_536)]
    sequence_length: Annotated[int, _between(1, 10_000)]
    burn_in: Annotated[int, _between(0, 10_000)]

    env: Node
    learner: Node
    encoder: Node
    network: Node
    torso: Node
    head: Node
    exploration: Node
    target: Node
    target_sync: Node
    replay: Node
    returns: Node
    optimizer: Node
    augmentation: Node | None = None
    memory: Node | None = None
    hindsight: Node | None = None
    data: Node | None = None
    holdout: HoldoutSettings | None = None
    demonstrations: Node | None = None
    action_filter: Node | None = None
    losses: dict[str, Node] = {}
    callbacks: dict[str, Node] = {}

    _sources: Sources = PrivateAttr(default_factory=Sources)

    @classmethod
    def of(cls, config: dict[str, Any], sources: Sources | None = None) -> "Settings":
        """Check `config`. To build from a stored one, use `open_settings`, which adds `sources`."""
        try:
            settings = cls.model_validate(config)
        except ValidationError as error:
            raise UserError(explain(error, known=KEYS)) from None
        settings._sources = sources or Sources()
        return settings

    @property
    def sources(self) -> Sources:
        return self._sources

    @property
    def final_gamma(self) -> float:
        """The task's discount, by which a run is judged. A schedule only leads up to it."""
        return final_value(self.gamma)

    @property
    def longest_n_step(self) -> int:
        n_step = self.n_step
        return max(n_step["start"], n_step["end"]) if isinstance(n_step, dict) else n_step

    def changed(self, **changes: Any) -> "Settings":
        return self.of(self.model_dump() | changes, self._sources)

    def suited(self, factored: bool) -> "Settings":
        """With the defaults that suit the env's actions."""
        config = self.model_dump()
        changed = with_dotted(config, config["if_factored"] if factored else {})
        return self.of(changed | {"if_factored": {}}, self._sources)

    def of_member(self, index: int) -> "Settings":
        return self.changed(seed=self.seed + index, seeds=1)


KEYS = (*Settings.model_fields, *(f"eval.{key}" for key in EvalSettings.model_fields))
