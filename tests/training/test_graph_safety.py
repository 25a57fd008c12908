"""A graph stands in only for parts that allow it, and only once it has matched an eager step."""

import functools

import pytest
import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook
from torch.optim.optimizer import register_optimizer_step_post_hook

from dqn.networks import MLP
from dqn.schedules import Scheduled
from dqn.training.graphs import graphed, proof, runner
from dqn.training.graphs.parts import GraphParts

pytestmark = pytest.mark.filterwarnings("ignore:This instance was constructed with capturable")
PAUSE = 5


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    monkeypatch.setattr(runner, "PAUSE", PAUSE)
    return torch.device(request.param)


class Fit:
    """Steps of Adam on random batches, with or without a graph."""

    def __init__(self, device, *layers, graph=True):
        torch.manual_seed(0)
        self.device, self.lines = device, []
        self.network = nn.Sequential(
            nn.Linear(3, 4), nn.Tanh(), nn.BatchNorm1d(4), *layers, nn.Linear(4, 1)
        ).to(device)
        options = {"fused": True, "capturable": device.type == "cuda"}
        self.optimizer = torch.optim.Adam(self.network.parameters(), 0.01, **options)
        self.step = self._step
        if graph:
            self.step = graphed(self._step, "It", self._parts, device, self.lines.append)

    def _parts(self):
        return [self.network, self.optimizer]

    def _step(self):
        self.optimizer.zero_grad()
        (self.network(torch.randn(8, 3, device=self.device)) - 1).square().mean().backward()
        self.optimizer.step()

    def run(self, steps):
        for _ in range(steps):
            self.step()
        return self

    def outcome(self):
        gradients = [weight.grad for weight in self.network.parameters()]
        moments = self.optimizer.state_dict()["state"]
        return self.network.state_dict(), gradients, moments, torch.rand(2, device=self.device)


def like_eager(device, script, layer=nn.Identity):
    """The graphed fit, once `script` is known to leave it as it leaves an eager one."""
    outcomes = []
    for graph in (False, True):
        script(fit := Fit(device, layer(), graph=graph))
        outcomes.append(fit.outcome())
    margin = 0 if device.type == "cpu" else 1e-5
    torch.testing.assert_close(*outcomes, atol=margin, rtol=margin)
    return fit


class Counting(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x


class Declared(Counting):
    capturable = True


class OwnMLP(MLP):
    pass


class Heir(Declared):
    pass


def own_function(x):
    return x


def with_attributes(part, **attributes):
    vars(part).update(attributes)
    return part


def wrapped_forward():
    layer = nn.Linear(1, 1)
    return with_attributes(layer, forward=functools.wraps(layer.forward)(lambda x: x))


@pytest.mark.parametrize(
    ("part", "culprit"),
    [
        (Counting(), "Counting"),
        (OwnMLP((1,)), "OwnMLP"),
        (Heir(), "Heir"),
        (nn.Sequential(nn.ModuleDict({"deep": nn.Sequential(Counting())})), "Counting"),
        (with_attributes(Declared(), _modules={"inner": Counting()}), "Counting"),
        (own_function, "own_function"),
        (torch.no_grad()(own_function), "own_function"),
        (functools.partial(own_function), "own_function"),
        (Counting().forward, "Counting"),
        (nn.TransformerEncoderLayer(2, 1, 2, activation=own_function), "own_function"),
        (with_attributes(nn.Identity(), steps=[own_function]), "own_function"),
        (wrapped_forward(), "forward"),
        (with_attributes(nn.ReLU(), capturable=False), "ReLU"),
    ],
)
def test_code_that_has_not_declared_itself_is_found_wherever_it_is(part, culprit):
    assert GraphParts([part]).obstacle == f"{culprit} does not set capturable = True"


@pytest.mark.parametrize(
    "part",
    [
        MLP((1,)),
        nn.TransformerEncoderLayer(2, 1, 2, activation="gelu"),
        with_attributes(Declared(), helper=own_function),
        with_attributes(Counting(), capturable=True),
        with_attributes(lambda x: x, capturable=True),
        functools.partial(torch.relu),
        Declared().forward,
        Scheduled("a user's schedule runs outside the graph", lambda clock: 1.0),
    ],
)
def test_our_parts_torchs_and_declared_ones_may_be_captured(part):
    assert GraphParts([part]).obstacle is None


def test_the_python_of_an_undeclared_part_runs_at_every_call(device):
    fit = Fit(device, part := Counting()).run(20)
    assert part.calls == 20
    assert len(fit.lines) == 1
    assert "Counting does not set capturable = True" in fit.lines[0]


def test_a_declared_part_is_captured_and_the_proof_leaves_no_trace(device):
    fit = like_eager(device, lambda fit: fit.run(20), Declared)
    assert fit.step.captured
    assert fit.network[3].calls <= 5
    assert fit.lines == []


HOOKS = {
    "forward": lambda fit, hook: fit.network[0].register_forward_hook(hook),
    "pre": lambda fit, hook: fit.network[1].register_forward_pre_hook(hook),
    "backward": lambda fit, hook: fit.network[-1].register_full_backward_hook(hook),
    "tensor": lambda fit, hook: fit.network[0].weight.register_hook(hook),
    "gradient": lambda fit, hook: fit.network[0].bias.register_post_accumulate_grad_hook(hook),
    "optimizer": lambda fit, hook: fit.optimizer.register_step_pre_hook(hook),
    "any optimizer": lambda fit, hook: register_optimizer_step_post_hook(hook),
    "any module": lambda fit, hook: register_module_forward_hook(
        lambda module, *_: hook() if module is fit.network else None
    ),
}


@pytest.mark.parametrize("after", [0, 2, 3, 8])
@pytest.mark.parametrize("kind", HOOKS)
def test_a_hook_fires_at_every_call_and_the_graph_returns_once_it_is_gone(device, kind, after):
    fit, fired = Fit(device).run(after), []
    with HOOKS[kind](fit, lambda *_: fired.append(1)):
        fit.run(17)
    assert len(fired) == 17
    assert len(fit.lines) == 1
    assert "hook" in fit.lines[0]
    assert fit.run(PAUSE + 4).step.captured


def new_data(fit):
    weight = fit.network[0].weight
    weight.data = weight.data * 0.5


@pytest.mark.parametrize(
    "change",
    [
        lambda fit: fit.optimizer.state.clear(),
        lambda fit: fit.optimizer.param_groups[0].update(lr=0.1),
        lambda fit: fit.network.__setitem__(1, nn.ReLU()),
        lambda fit: fit.network[0].requires_grad_(False),
        lambda fit: fit.network[2].eval(),
        lambda fit: setattr(fit.network[2], "running_var", torch.ones(4, device=fit.device)),
        new_data,
    ],
)
def test_a_part_that_is_changed_after_capture_is_captured_anew(device, change):
    def script(fit):
        change(fit.run(6))
        fit.run(PAUSE + 6)

    fit = like_eager(device, script)
    assert fit.step.captured
    assert fit.lines == []


class Rebinding(nn.Module):
    capturable, level = True, 0

    def forward(self, x):
        self.level = self.level * 0.5 + x.detach().mean()
        return x + self.level


def test_a_declared_part_that_replaces_its_tensors_gives_way(device):
    fit = like_eager(device, lambda fit: fit.run(8), Rebinding)
    assert len(fit.lines) == 1
    assert "replaces a tensor" in fit.lines[0]


def fail(fit, launch):
    launch()
    raise RuntimeError("no such kernel")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda fit, launch: None,
        lambda fit, launch: (launch(), launch()),
        lambda fit, launch: (torch.rand(9, device=fit.device), launch()),
        lambda fit, launch: (launch(), fit.network[2].running_mean.add_(0.1)),
        lambda fit, launch: (launch(), fit.network[0].weight.data.fill_(torch.nan)),
        fail,
    ],
)
def test_a_wrong_graph_gives_way_with_one_line_and_does_no_harm(device, spoil):
    def script(fit):
        if recorder := getattr(fit.step, "_recorder", None):
            capture = recorder.capture
            recorder.capture = lambda *given: functools.partial(spoil, fit, capture(*given))
        fit.run(PAUSE + 10)

    fit = like_eager(device, script)
    assert not fit.step.captured
    assert len(fit.lines) == 1
    assert "its graph" in fit.lines[0]


@pytest.mark.parametrize(
    "write",
    [
        lambda ring, at: ring.index_copy_(0, at, ring[at - 1] + 1),
        lambda ring, at: ring.index_add_(0, at, ring[at - 1]).index_add_(0, at, ring[at] * 0 + 1),
        lambda ring, at: ring.index_put_((at,), ring[at - 1] + 1, accumulate=True),
        lambda ring, at: ring.scatter_add_(0, at.expand(1, 4), ring[at - 1] + 1),
        lambda ring, at: ring[6].add_(1),
    ],
)
def test_the_proof_copies_only_the_written_rows_of_a_large_tensor(device, write, monkeypatch):
    ring = torch.zeros(1000, 4, device=device)
    at = torch.zeros(1, dtype=torch.int64, device=device)
    sizes, agrees = [], proof.agrees
    monkeypatch.setattr(proof, "MOST_BYTES_KEPT_WHOLE", 100)
    monkeypatch.setattr(
        proof, "agrees", lambda x, *rest: sizes.append(x.nbytes) or agrees(x, *rest)
    )
    function = graphed(lambda: write(ring, at.add_(1)), "It", list, device, pytest.fail)
    for _ in range(6):
        function()
    assert function.captured
    assert ring[6].tolist() == [6] * 4
    assert ring[0, 0].nbytes * 4 in sizes
    assert max(sizes) < ring.nbytes


def test_a_parts_own_generator_is_left_as_an_eager_run_leaves_it(device):
    def draws(wrap):
        generator, total = torch.Generator(device).manual_seed(1), torch.zeros(2, device=device)
        function = wrap(lambda: total.add_(torch.rand(2, generator=generator, device=device)))
        for _ in range(6):
            function()
        return total.tolist()

    assert draws(lambda f: graphed(f, "It", list, device, print)) == draws(lambda f: f)


@pytest.mark.parametrize(
    ("actual", "tolerance", "same"),
    [(11.0, 0, True), (11.001, 0, False), (11.04, 0.05, True), (11.06, 0.05, False)],
)
def test_the_tolerance_is_a_share_of_the_step_and_not_of_the_weights(actual, tolerance, same):
    before, expected = torch.tensor([10.0, torch.inf]), torch.tensor([11.0, torch.inf])
    assert proof.agrees(torch.tensor([actual, torch.inf]), expected, before, tolerance) == same
