"""Each family of rules against eager mode: through the backend, and differentiated by lehr as TrainStep has it.

scripts/opinfo.py goes through all of PyTorch's ops.
"""

import pytest
import torch
import torch.nn.functional as F
from compiling import Compiled, check, fresh_start, leaf  # noqa: F401
from torch import nn
from twins import Twins

import lehr


def pointwise(x):
    whole = (x * 3).round()
    return [
        *(x.sinh(), (x / 9).atanh(), x.abs().log2(), x**3, 2**x, x.floor() * x, x.trunc() + x, torch.fmax(x, -x / 2)),
        *(whole.clamp(-1, 1) + x.clamp(min=x.flip(0)), F.hardtanh(x), F.elu(x), F.softplus(x), F.mish(x), F.glu(x)),
    ]


def integers(x):
    n, divisor = (x * 9).long(), torch.tensor([3, -3, 2, -5, 7, 1])
    return [x * y for y in (n // divisor, n % divisor, n.fmod(divisor), n.div(divisor, rounding_mode="trunc"), ~n)]


def bits(x):
    n, counts = (x * 99).long(), torch.tensor([0, 3, 31, 63, 64, -1])
    narrow = n.int(), n.to(torch.uint8)
    results = [n & 12, n | counts, 5 ^ n, n << counts, n >> counts, n**5, 2**counts, n.sign() ** counts]
    results += [y for m in narrow for y in (m << 7, m >> counts.to(m.dtype), m & m.flip(0), m**7)]
    return [x * (y % 1001) for y in results]


def movement(x):
    y = x.clone()
    y[1:, ::2] = x[:1, 1::2] * 2
    y[0, 1] = 5
    return [
        y,
        x.roll(2, -1),
        x.repeat(2, 1, 1, 1),
        F.pad(x, (2, -1, 0, 1)),
        x.unfold(2, 3, 2) * 2,
        x.triu(1),
        (x * 2).as_strided((3, 4), (2, 1), 5) * 2,
        (x * 2).as_strided_scatter(x[0, :2, :2], (2, 2), (1, 8), 3),
        x.diagonal(1, 1, 2) * 2,
    ]


def reductions(x):
    return [
        x.max(1).values,
        x.amin((0, 2)),
        x.std(2, correction=0),
        x.norm(dim=1),
        x.logsumexp(0),
        x.cumsum(1),
        x.softmax(1),
    ]


def indexing(x):
    rows, columns = torch.tensor([[1], [0], [-1]]), torch.tensor([5, -2])
    return [
        *(x[rows, :, columns], x[:, rows, columns], x.index_fill(2, columns, 3), x.index_add(0, rows[:2, 0], x)),
        x.index_put((rows[:, 0],), x[:1] * 2, accumulate=True),
        x.gather(1, x.argmin(1, keepdim=True)),
    ]


def windows(x):
    volume, weight = x.reshape(1, 2, 2, 2, 6), x.reshape(2, 2, 3, 4)
    pooled, places = F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True)
    return [
        *(pooled * places, F.adaptive_max_pool2d(x, (3, 4)), F.avg_pool3d(volume, 2, 1, 1, divisor_override=3)),
        *(
            F.conv_transpose2d(x[None], weight, stride=2, output_padding=1),
            F.conv3d(volume, volume[..., :3], padding=1),
        ),
        F.interpolate(x[None], scale_factor=1.5, mode="bilinear"),
    ]


def norms_and_losses(x):
    classes, weights = torch.tensor([[0, 3, 1, -100, 2, 2]] * 2), torch.arange(1.0, 5)
    return [
        *(F.group_norm(x, 2, x[0, :, 0]), F.layer_norm(x, (4, 6), x[0], x[1]), F.instance_norm(x)),
        *(torch._weight_norm(x, x[:, :1, :1].clone(), 0), torch._weight_norm(x, x[:1, :1].clone(), 2)),
        *(
            F.nll_loss(x, classes, weights),
            F.binary_cross_entropy_with_logits(x, x.sigmoid().detach(), pos_weight=x[0].detach()),
        ),
    ]


FAMILIES = [pointwise, integers, bits, movement, reductions, indexing, windows, norms_and_losses]


@pytest.mark.parametrize("family", FAMILIES)
def test_through_the_backend(family):
    check(family, leaf(2, 4, 6))


def test_differentiated_by_lehr(capfd):
    def loss(model, scale):
        return scale * sum(y.sin().mean() for family in FAMILIES for y in family(model[0]))

    before = lehr.stats()["fallback_ops"]
    Twins(nn.ParameterList([torch.randn(2, 4, 6)]), loss_fn=loss).train(torch.tensor(2.0))
    assert lehr.stats()["fallback_ops"] == before
    assert not capfd.readouterr().err


@pytest.mark.parametrize("function", [torch.baddbmm, torch.addbmm])
def test_a_symbolic_beta_of_0_hides_the_term(function):
    compiled = Compiled(lambda term, a, b, beta: function(term, a, b, beta=beta), dynamic=True)
    for beta in (0, 2):
        compiled.check(torch.tensor([torch.nan, torch.inf, 1]), torch.randn(2, 3, 3), torch.randn(2, 3, 3), beta)
