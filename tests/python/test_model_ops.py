"""Sorting, writing by index, transforms and sequence layers against eager mode, through the backend and TrainStep."""

import pytest
import torch
import torch.nn.functional as F
from compiling import Compiled, assert_close, check, fresh_start, leaf  # noqa: F401
from torch import nn
from twins import Twins

import lehr


def sorting(x):
    tied = x.round() + (x - x.detach())
    return [
        *(
            x.sort(1).values,
            tied.topk(3).values,
            tied.flatten().sort().values,
            tied.flatten().topk(20, sorted=False)[0],
        ),
        *(tied.median(2).values, tied.cummax(1).values, x.cumprod(2), x.logcumsumexp(0)),
        *(x * torch.searchsorted(x.sort().values, x / 2), x.sum() * torch.histc(x.detach(), 4, -1, 1)),
    ]


def writing(x):
    index, mask = torch.tensor([[[3, 0, 3]], [[1, 1, 2]]]), torch.tensor([[True, False, True, False]] * 2)
    y = x.clone()
    y[:, torch.tensor([2, 0]), 1:] = x[:, :2, :5] * 2
    y[mask] = 3.0
    return [
        *(
            y,
            x.scatter(2, index, x[:, :1, :3] * 2),
            x.scatter_reduce(2, index, x[:, :1, :3], "amax", include_self=False),
        ),
        *(x.index_copy(1, index[1, 0], x[:, :3] * 2), x.masked_scatter(mask[..., None], x * 2)),
        F.embedding_bag(index.flatten(), x[0], torch.tensor([0, 2, 2]), mode="sum", per_sample_weights=x[1, 0]),
        F.embedding_bag(index[:, 0], x[0], mode="max", padding_idx=1),
        F.grid_sample(x[None], x.reshape(1, 4, 6, 2), align_corners=False),
    ]


def unused_infinities(x):
    """A class that no sample has, and padding, whose weights are 1 over a count of 0."""
    target, weight = torch.tensor([1, 2, 1, -100]), 1 / torch.tensor([0.0, 2, 1, 0, 0, 0])
    tokens, table = torch.tensor([[0, 2, 3], [3, 0, 0]]), torch.cat([x[0, :1] + torch.inf, x[0, 1:]])
    return [
        F.cross_entropy(x[0], target, weight),
        F.nll_loss(x[1], target, weight),
        F.embedding_bag(tokens, table, mode="sum", per_sample_weights=x[1, :2, :3] + 1 / tokens, padding_idx=0),
    ]


def single_elements(x):
    return [(x[..., :1].detach() * 1e10).norm(6, 2) / 1e10 * x[..., 0], (x[..., :1] * 1e-44).cumprod(2)]


def membership(x):
    numbers = torch.cat([x.detach().flatten()[::2], torch.full([30], torch.nan), torch.tensor([torch.inf])])
    elements = torch.where(x > 1, torch.inf, torch.where(x < -1, torch.nan, x.detach()))
    tests = (numbers, numbers[:-1], numbers[:5], numbers[:0], torch.inf)
    integers = torch.isin((x * 30).long(), torch.arange(-20, 20), invert=True)
    return [x * integers, *(x * torch.isin(elements, part) for part in tests)]


def angles(x):
    short = x * torch.tensor([1, 0, 1e-3, 1])[:, None]
    return [F.cosine_similarity(x[0], x[1]), F.cosine_similarity(short, x[0, :, :1], -1, eps=0.1)]


def special(x):
    return [x.tanh().acos(), x.atan2(x.flip(0)), x.asinh(), x.erfc(), (x * x + 1).lgamma(), x % 0.7, x.i0()]


def transforms(x):
    window = torch.hann_window(8)
    z = torch.stft(x.flatten(1), 8, 2, window=window, return_complex=True)
    mixed = z / (z.abs().mean(1, keepdim=True) + 1) * torch.polar(x[0, 0, 0], x[0, 0, 1])
    return [torch.istft(mixed, 8, 2, window=window, length=24), torch.fft.fft2(x).abs(), torch.fft.irfft(z, 7, 1)]


def ctc(x):
    log_p, frames, lengths = x.permute(2, 0, 1).log_softmax(2), torch.tensor([6, 4]), torch.tensor([2, 3])
    return [
        F.ctc_loss(log_p, torch.tensor([[1, 1, 0], [3, 2, 1]]), frames, lengths),
        F.ctc_loss(x.permute(2, 0, 1), torch.tensor([1, 3, 3, 3, 3]), (6, 4), (1, 4), 0, "none", True),
    ]


FAMILIES = [sorting, writing, unused_infinities, single_elements, membership, angles, special, transforms, ctc]


@pytest.mark.parametrize("family", FAMILIES)
def test_through_the_backend(family):
    check(family, leaf(2, 4, 6), fullgraph=True)


@pytest.mark.parametrize("family", FAMILIES)
def test_in_a_whole_step(family, no_fallback):
    def loss(model, scale):
        return scale * sum((y * torch.arange(y.numel()).view(y.shape).cos()).mean() for y in family(model[0]))

    Twins(nn.ParameterList([torch.randn(2, 4, 6)]), loss_fn=loss).train(torch.tensor(2.0))


def test_a_nan_in_ctc_reaches_the_whole_gradient_of_its_sample():
    log_p = torch.randn(3, 2, 4).log_softmax(2)
    log_p[1, 0, 1] = torch.nan
    targets, frames, lengths = torch.tensor([[1], [2]]), torch.tensor([3, 3]), torch.tensor([1, 1])
    check(lambda log_p: F.ctc_loss(log_p, targets, frames, lengths, reduction="none"), log_p.requires_grad_())


def test_replicated_borders_have_a_compiled_gradient():
    check(lambda x: F.pad(x, (2, -1, 0, 3), "replicate"), leaf(2, 3, 4), dynamic=True)


def test_draws_have_their_distributions():
    def draw(x):
        weights = torch.tensor([1.0, 0.0, 3.0]).expand(len(x), 3)
        drawn = [
            x.clone().exponential_(2),
            x.clone().geometric_(0.25),
            torch.normal(x + 3, 2.0),
            x.clone().log_normal_(0, 0.5),
        ]
        drawn += [torch.randint(2, 6, x.shape), weights.multinomial(1), weights.multinomial(1, replacement=True)]
        return torch.stack([y.float().mean() for y in drawn])

    compiled = Compiled(draw)
    means = compiled(torch.zeros(20000))
    torch.testing.assert_close(means, torch.tensor([0.5, 4, 3, 1.133, 3.5, 1.5, 1.5]), rtol=0.03, atol=0)
    assert not compiled.fallback_ops


class Tagger(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        y, final = self.layer(x)
        return y * 2, torch.cat(final) if isinstance(final, tuple) else final


LAYERS = {
    "LSTM": lambda: nn.LSTM(3, 5, num_layers=2, bidirectional=True, batch_first=True),
    "GRU": lambda: nn.GRU(3, 5, bias=False),
    "RNN": lambda: nn.RNN(3, 5, nonlinearity="relu"),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_a_recurrent_layer_compiles_once_for_all_lengths(kind):
    compiled = Compiled(Tagger(LAYERS[kind]()), dynamic=True, fullgraph=True)
    for shape in ((4, 6, 3), (7, 2, 3)):
        compiled.check(leaf(*shape))
    assert len(compiled.graphs) == 1


def test_an_lstm_trains_as_one_program(no_fallback):
    twins = Twins(Tagger(LAYERS["LSTM"]()), loss_fn=lambda model, x: sum(y.sin().mean() for y in model(x)))
    twins.train(torch.randn(4, 6, 3))
    before = lehr.stats()["graphs"]
    twins.train(torch.randn(2, 9, 3))
    assert lehr.stats()["graphs"] == before


def test_the_layer_itself_can_be_compiled():
    check(nn.LSTM(3, 4), leaf(5, 2, 3))


def packed(layer, x):
    return layer(nn.utils.rnn.pack_padded_sequence(x * 2, [4, 2]))[1][0]


@pytest.mark.parametrize(
    "layer, call, word",
    [({"proj_size": 2}, lambda layer, x: layer(x * 2)[0], "proj_size"), ({}, packed, "PackedSequence")],
)
def test_a_layer_that_is_left_out_costs_one_line(layer, call, word, one_line):
    layer, x = nn.LSTM(3, 4, **layer), torch.randn(4, 2, 3)
    assert_close(torch.compile(call, backend=lehr._backend.backend)(layer, x), call(layer, x))
    one_line("LSTM runs in PyTorch", word)


def test_other_backends_see_no_change():
    graphs = []
    torch.compile(Tagger(nn.LSTM(3, 4)), backend=lambda graph, _: graphs.append(graph) or graph)(torch.randn(2, 2, 3))
    assert not any("lstm" in graph.code for graph in graphs)
