"""Each family of ATen ops is one module, whose values and gradients must be torch's."""

import math

import pytest

import tilesim as ts
from tests.support.torch_modules import Calling, assert_close, compiled, run, torch

F = torch.nn.functional
SHAPE = 2, 4, 5, 6
MASK = torch.arange(30).reshape(5, 6) % 4 == 1


def written(x, write):
    y = x.clone()
    write(y)
    return y


def put(x, key, values):
    return written(x, lambda y: y.__setitem__(key, values))


def seen_through_an_old_view(x, i):
    y = x * 2
    view = y.transpose(1, 2)[0]
    y[:, 1] += 1
    view.mul_(3)
    return y + view.sum()


def attend(x, **settings):
    return F.scaled_dot_product_attention(x, x.flip(2), x * 2, **settings)


# `x` is a float of SHAPE, and `i` holds [2, 0, 3].
ELEMENTWISE = {
    "arithmetic": lambda x, i: torch.add(1 - x, x[0] / 3, alpha=2) * torch.sub(x, 2, alpha=3),
    "promotion": lambda x, i: (i / 2, i * 1.5, (i > 1) + (i > 2), (i > 0) * (i < 3), i.sqrt()),
    "comparisons": lambda x, i: (i > 1.5, i == 2, x[0, 0, 0, :3] <= i, ~(i != 0) | (i >= 3)),
    "whole division": lambda x, i: (
        (i - 2) // -2,
        (i - 3) % 2,
        (i - 3).div(2, rounding_mode="trunc"),
    ),
    "float division": lambda x, i: (x.detach() // 0.7, x % 0.7, x.fmod(0.7)),
    "powers": lambda x, i: (
        x**2,
        x**3,
        x.abs() ** 0.5,
        x.abs() ** -0.5,
        x.abs() ** 1.7,
        2**x,
        i**2,
    ),
    "logarithms": lambda x, i: (x.abs().log2(), x.abs().log10(), x.exp2(), x.erfc()),
    "rounding": lambda x, i: (x.round(decimals=1), x.round(), i.floor(), F.rrelu(x)),
    "angles": lambda x, i: torch.atan2(x, x.flip(0)),
    "choices": lambda x, i: (torch.where(x > 0, x, -1.0), x.masked_fill(MASK, -2), x.max(x[0] / 2)),
    "clamps": lambda x, i: (x.clamp(-0.5, 0.3), x.clamp(min=0), x.clamp_max(0.2), i.clamp(0.5)),
    "activations": lambda x, i: (F.gelu(x, approximate="tanh"), F.elu(x, 0.5), F.relu6(x * 9)),
    "more activations": lambda x, i: (F.softplus(x, 2, 1), F.hardsigmoid(x), F.logsigmoid(x)),
    "slopes": lambda x, i: (F.leaky_relu(x, 0.2), F.prelu(x, x[0, :, 0, 0]), F.glu(x)),
    "decomposed": lambda x, i: (x.lerp(x[0], 0.3), x.addcmul(x, x[1], value=2), F.softsign(x)),
    "finite": lambda x, i: (x.masked_fill(MASK, math.inf).isfinite(), x.nan_to_num()),
    "casts": lambda x, i: ((x * 3).long(), i.float(), i.bool(), i.type_as(x), x.detach() * x),
}
VIEWS = {
    "shapes": lambda x, i: (x.flatten(1, 2), x.unflatten(3, (2, 3)), x[:1].squeeze(), x.view(-1)),
    "orders": lambda x, i: (
        x.permute(3, 0, -2, 1),
        x.mT,
        x.movedim(0, 2),
        x[0, 0].T,
        x.flip(1, -1),
    ),
    "slices": lambda x, i: (x[-1, 1:, ::2, None, -4:-1], x.narrow(2, -3, 2)),
    "splits": lambda x, i: (*x.split(4, -1), *x.chunk(2, 2), *x.unbind(), *x.tensor_split(2, 2)),
    "joins": lambda x, i: (torch.cat([x, torch.empty(0), x[:1]]), torch.stack([x, -x], -2)),
    "repeats": lambda x, i: (x.repeat(2, 1, 2, 1, 1), x.tile(2), x.repeat_interleave(2, 1)),
    "rolls": lambda x, i: (x.roll((1, -2), (1, 3)), x.roll(7), x.rot90(1, (2, 3))),
    "pads": lambda x, i: [F.pad(x, (1, 2, -1, 1), each) for each in ("constant", "replicate")],
    "more pads": lambda x, i: [F.pad(x, (1, 2, 2, 0), each) for each in ("reflect", "circular")],
    "triangles": lambda x, i: (x.tril(-1), x.diagonal(1, 1, 3), torch.diag_embed(x[0, 0])),
    "windows": lambda x, i: (x.unfold(2, 3, 2), F.unfold(x, 2, padding=1)),
    "strides": lambda x, i: (x * 2).transpose(0, 1).as_strided((3, 4), (7, 2), 5),
    "shuffles": lambda x, i: (F.pixel_shuffle(x, 2), F.pixel_unshuffle(x[:, :, 1:], 2)),
    "fills": lambda x, i: (x.new_ones(2) * x.sum(), torch.full_like(x, 3) + x, torch.eye(3) * i),
    "grids": lambda x, i: torch.meshgrid(x[0, 0, 0], x[1, 1, 1], indexing="xy"),
}
WRITES = {
    "slice": lambda x, i: (put(x, (0, slice(1, 3)), x[1, :2] * 2), put(x, (..., 2), 1.5)),
    "steps": lambda x, i: put(x, (..., slice(1, None, 2)), x[..., :3].sin()),
    "old view": seen_through_an_old_view,
    "diagonal": lambda x, i: written(x, lambda y: y.diagonal(0, 2, 3).zero_()),
    "parts": lambda x, i: written(x.detach(), lambda y: y.chunk(2, 1)[1].relu_()),
    "reshaped": lambda x, i: written(x, lambda y: y.view(8, 30)[3].add_(1)),
    "copy is no view": lambda x, i: written(x, lambda y: y.mT.reshape(-1).add_(1)),
    "shape in place": lambda x, i: written(x, lambda y: y.unsqueeze_(0).transpose_(1, 2).mul_(2)),
    "into zeros": lambda x, i: put(torch.zeros(3, *SHAPE), 1, x),
    "constants": lambda x, i: x * put(torch.zeros(5, 6), (slice(1, 3), slice(None, None, 2)), 2),
    "masks": lambda x, i: (put(x, x > 0, 0.5), put(x, (..., MASK), x[0, 0, 0, 0] + torch.ones(8))),
    "rows": lambda x, i: (put(x, (slice(None), i), x[:, :3] * 2), put(x, (0, i[:1] - 3), 7.0)),
    "points": lambda x, i: put(x, (slice(None), i, slice(None), i + 1), x[0, :3, 0, :1, None]),
    "sums": lambda x, i: x.index_put((i % 2,), x[:1] * 3, accumulate=True),
}
INDEXING = {
    "rows": lambda x, i: (x[:, i], x.index_select(-1, i), x[:, :, [4, 0]], x.take(i)),
    "points": lambda x, i: (x[:, i, i[:, None]], x[:, i, :, i], x[[0, 1], :, [3, 1]]),
    "constant mask": lambda x, i: (x[:, :, MASK], x.masked_select(MASK)),
    "elements": lambda x, i: (x.gather(3, i.expand(2, 3, 5, 3)), F.one_hot(i, 5)),
    "embedding": lambda x, i: F.embedding(i, x[0, 0], padding_idx=2),
    "bags": lambda x, i: [
        F.embedding_bag(i, x[0, 0], torch.tensor([0, 0, 2]), mode=mode, padding_idx=0)
        for mode in ("sum", "mean")
    ],
    "index ops": lambda x, i: (x.index_add(1, i // 2, x[:, 1:], alpha=2), x.index_fill(2, i, 3)),
    "index copy": lambda x, i: x.index_copy(1, i, -x[:, 1:]),
    "scatter": lambda x, i: (
        x.scatter(3, i.expand(2, 3, 5, 3), -x[:, 1:, :, 3:]),
        x.scatter(3, i[None, None, None], 2),
    ),
    "scatter add": lambda x, i: x.scatter_add(3, (i // 2).expand(2, 4, 5, 3), x[..., 3:]),
    "scatter reduce": lambda x, i: [
        x.scatter_reduce(3, (i // 2).expand(2, 4, 5, 3), x[..., 3:], kind, include_self=own)
        for kind, own in (("amax", False), ("mean", False), ("mean", True), ("amin", True))
    ],
    "masked scatter": lambda x, i: x.masked_scatter(x > 0, x.flip(0)),
    "buckets": lambda x, i: torch.bucketize(x, torch.tensor([-1, 0, 0.5])),
}
REDUCTIONS = {
    "sums": lambda x, i: (x.sum(), x.mean((0, -1), True), x.prod(0), (i > 0).sum(), x.sum().sum(0)),
    "extremes": lambda x, i: (*x.max(1), *x.min(-1, True), x.amax((1, 2)), x.min(), x.argmax()),
    "truths": lambda x, i: ((x > 1).any(1), (x > -1).all(-1, True), i.all()),
    "moments": lambda x, i: (x.var(), x.std(1), x.var((2, 3), False), *torch.var_mean(x, 2)),
    "norms": lambda x, i: (x.norm(), x.norm(1, 2), x.norm(3, -1), F.normalize(x), x.norm(math.inf)),
    "softmax": lambda x, i: (x.softmax(1), x.log_softmax(-1), x.logsumexp(2), x.cumsum(2)),
    "ranks": lambda x, i: (*x.topk(2, 2), *x.sort(descending=True), x.argsort(1)),
    "middles": lambda x, i: (*x.median(1), x.median(), *x.kthvalue(2, 2, True)),
    "running extremes": lambda x, i: (*x.cummax(-1), *x.cummin(2), *(i // 2).cummax(0)),
    "histogram": lambda x, i: x.detach().histc(4, -1, 1),
    "distances": lambda x, i: (F.cosine_similarity(x, x.flip(0)), torch.cdist(x[0], x[1])),
    "cross-entropy": lambda x, i: [
        F.cross_entropy(x[0, 0, :3], i, **settings)
        for settings in (
            {},
            {"ignore_index": 0},
            {"label_smoothing": 0.1},
            {"weight": torch.arange(6.0), "reduction": "none"},
        )
    ],
    "losses": lambda x, i: (
        F.mse_loss(x[0], x[1]),
        F.smooth_l1_loss(x[0], x[1]),
        F.binary_cross_entropy_with_logits(x[0], x[1].sigmoid()),
        F.nll_loss(x[0, 0, :3], i),
    ),
}
LAYERS = {
    "products": lambda x, i: (x @ x[0].mT, F.linear(x, x[0, 0], x[1, 0, :, 0]), x @ x[0, 0, 0]),
    "scaled products": lambda x, i: torch.baddbmm(x[0, :, :, :5], x[0], x[1].mT, beta=2, alpha=3),
    "einsum": lambda x, i: (torch.einsum("bhid, bhjd -> bij", x, x), x[0, 0, 0].outer(x[1, 1, 1])),
    "attention": lambda x, i: (attend(x, is_causal=True), attend(x[0], attn_mask=~MASK[:, :5])),
    "grouped attention": lambda x, i: F.scaled_dot_product_attention(
        x, x[:, :2], x[:, 2:], x[:1, :, :, :5], scale=0.3, enable_gqa=True
    ),
    "norms": lambda x, i: (
        F.layer_norm(x, (5, 6), x[0, 0]),
        F.rms_norm(x, (6,)),
        F.group_norm(x, 2),
    ),
    "channel norms": lambda x, i: (F.instance_norm(x), F.batch_norm(x, None, None, training=True)),
    "convolutions": lambda x, i: (
        F.conv2d(x, x[:, :2, :2, :4], padding="same", groups=2),
        F.conv1d(x[0, 0], x[1, :, :, :2], x[0, :, 0, 0], 2, 1, 2),
        F.conv_transpose2d(x, x.transpose(0, 1)[..., :2, :3], None, 2, 1, 1),
    ),
    "pools": lambda x, i: (
        *F.max_pool2d(x, 2, ceil_mode=True, return_indices=True),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool1d(x[0], 3, 2, 1, count_include_pad=False),
    ),
    "adaptive pools": lambda x, i: (
        F.adaptive_avg_pool2d(x, (3, 4)),
        F.adaptive_avg_pool2d(x, (5, 2)),
        F.adaptive_max_pool2d(x, (2, 4)),
    ),
    "resizing": lambda x, i: (
        F.interpolate(x, scale_factor=1.7),
        F.interpolate(x, (7, 4), mode="nearest-exact"),
        F.interpolate(x, scale_factor=1.7, mode="bilinear"),
        F.interpolate(x, (8, 3), mode="bicubic", align_corners=True),
        F.interpolate(x, (2, 3), mode="bicubic", antialias=True),
    ),
}
FAMILIES = {
    "elementwise": ELEMENTWISE,
    "views": VIEWS,
    "writes": WRITES,
    "indexing": INDEXING,
    "reductions": REDUCTIONS,
    "layers": LAYERS,
}


def all_cases(cases):
    """Each case has its own `x`, a parameter, so that a wrong gradient names its case."""

    def forward(self, i):
        results = {name: case(self.xs[name], i) for name, case in cases.items()}
        leaves = torch.utils._pytree.tree_leaves(results)
        floats = [y for y in leaves if y.requires_grad]
        shares = (torch.arange(y.numel()).cos().reshape(y.shape) for y in floats)
        return {"loss": sum((y * share).sum() for y, share in zip(floats, shares)), **results}

    torch.manual_seed(0)
    return Calling(forward, xs=torch.nn.ParameterDict({name: torch.randn(SHAPE) for name in cases}))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("family", FAMILIES)
def test_values_and_gradients(family):
    module, i = all_cases(FAMILIES[family]), torch.tensor([2, 0, 3])
    graph, wanted = ts.from_torch(module, i), module(i)
    step = compiled(ts.training(graph, graph.outputs["loss"], learning_rate=1))
    run(step, i)
    found = run(compiled(graph), i)
    pairs = list(zip(found.items(), torch.utils._pytree.tree_leaves(wanted), strict=True))
    for (name, x), y in pairs[::-1]:
        assert_close(x, y, name, 2e-4)
    wanted["loss"].backward()
    for name, x in module.named_parameters():
        gradient = torch.zeros_like(x) if x.grad is None else x.grad
        assert_close(x.detach().numpy() - step.weights()[name], gradient, name, 1e-3)
