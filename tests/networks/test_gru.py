import pytest
import torch

from dqn.networks import GRU, Cell, Population


def test_a_step_is_that_of_torchs_gru():
    ours, theirs = GRU(5, 4), torch.nn.GRUCell(5, 4)
    with torch.no_grad():
        theirs.weight_ih.copy_(torch.cat([ours.input_gates.weight, ours.input_news.weight]))
        theirs.bias_ih.copy_(torch.cat([ours.input_gates.bias, ours.input_news.bias]))
        theirs.weight_hh.copy_(ours.recurrent.T)
        theirs.bias_hh.zero_()
    inputs, state = torch.randn(3, 5), torch.randn(3, 4)
    torch.testing.assert_close(ours(inputs, state)[1], theirs(inputs, state))


class Both(GRU):
    """Takes rows first, as a population passes them."""

    def fast(self, inputs, state, keep):
        return self.unroll(inputs.transpose(0, 1), state, keep.transpose(0, 1)).transpose(0, 1)

    def slow(self, inputs, state, keep):
        steps = Cell.unroll(self, inputs.transpose(0, 1), state, keep.transpose(0, 1))
        return steps.transpose(0, 1)


@pytest.mark.parametrize(("seeds", "steps"), [(1, 9), (3, 9), (1, 1)])
def test_the_unroll_has_the_values_and_gradients_of_single_steps(seeds, steps):
    cells, rows = Population([Both(5, 4).double() for _ in range(seeds)]), 2 * seeds
    inputs = torch.randn(rows, steps, 5, dtype=torch.float64, requires_grad=True)
    state, keep = torch.randn(rows, 4).double(), (torch.rand(rows, steps, 1) > 0.3).double()
    pull, results = torch.randn(rows, steps, 4), []
    for way in ("fast", "slow"):
        outputs = cells.call(way, inputs, state, keep)
        gradients = torch.autograd.grad((outputs * pull).sum(), [inputs, *cells.parameters()])
        results.append([outputs, *gradients])
    torch.testing.assert_close(*results)
