"""Names, states, modes and refusals of `ts.from_torch`."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilesim as ts
from tests.support.torch_modules import (
    Calling,
    assert_as_in_torch,
    assert_close,
    compiled,
    run,
    torch,
)

nn = torch.nn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def op_names(graph):
    return [node.op.name for node in graph.nodes]


def test_inputs_are_named_as_in_forward_and_outputs_keep_their_order():
    @dataclasses.dataclass
    class Result:
        z: object
        a: object

    class Net(nn.Module):
        def forward(self, x, factor, *rest, extra=None, module=None):
            return Result(x * factor, [rest[0] - extra["u"], None, module])

    same = torch.ones(2)
    graph = ts.from_torch(Net(), same, 3, same, module=np.ones(2, "f"), extra={"u": same})
    assert list(graph.inputs) == ["x", "rest_0", "module", "extra_u"]
    found = run(compiled(graph), *torch.arange(8.0).reshape(4, 2))
    assert {name: x.tolist() for name, x in found.items()} == {
        "z": [0, 3],
        "a_0": [-4, -4],
        "a_2": [4, 5],
    }
    assert list(found) == ["z", "a_0", "a_2"]


def test_layers_stay_whole_under_their_modules_paths():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    net, x = nn.TransformerEncoder(layer, 2).eval(), torch.randn(2, 3, 8)
    graph = ts.from_torch(net, x)
    assert [op_names(graph).count(x) for x in ("attention", "layer_norm", "matmul")] == [2, 4, 8]
    assert {"layers.1/self_attn", "layers.0/linear2"} < {x.context.scope for x in graph.nodes}
    assert {x.name for x in graph.constants if graph.is_parameter(x)} == set(net.state_dict())
    assert_close(run(compiled(graph), x)["output"], net(x))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers(kind):
    assert_as_in_torch(kind(3, 4, 2, bidirectional=kind is nn.GRU), torch.randn(5, 2, 3))


def test_the_graph_keeps_the_weights_that_the_module_had():
    net, x = nn.Linear(3, 2), torch.randn(4, 3)
    graph, wanted = ts.from_torch(net, x), net(x)
    nn.init.zeros_(net.weight)
    assert_close(run(compiled(graph), x)["output"], wanted)


def test_a_cache_is_a_state_that_is_updated_where_it_lies():
    def forward(self, keys):
        self.cache.index_copy_(1, torch.arange(2) + self.position, keys)
        self.position.add_(2)
        self.last[1] = keys[0, 0]
        self.total = self.total + keys.sum()
        return self.cache.sum(1) + self.last[1] + self.total

    buffers = {"cache": torch.zeros(2, 6, 3), "last": torch.zeros(2, 3), "total": torch.zeros(())}
    net, keys = Calling(forward, position=torch.tensor(0), **buffers), torch.randn(2, 2, 3)
    assert op_names(ts.from_torch(net, keys)).count("dynamic_update_slice") == 2
    plan = assert_as_in_torch(net, keys, runs=3)
    assert set(plan.states) == set(net.state_dict())
    for name, wanted in net.state_dict().items():
        assert_close(plan.state(name), wanted)


def test_training_mode_updates_running_statistics():
    net = nn.Sequential(nn.BatchNorm1d(3), nn.InstanceNorm1d(3, track_running_stats=True))
    plan = assert_as_in_torch(net, torch.randn(4, 3, 5) + 1, runs=2)
    assert len(plan.states) == 5
    for name in plan.states:
        assert_close(plan.state(name), net.state_dict()[name], name)
    assert not assert_as_in_torch(net.eval(), torch.randn(4, 3, 5)).states


def test_training_mode_holds_for_dropout():
    net, x = nn.Dropout(0.25), torch.ones(4000)
    plan = compiled(ts.from_torch(net, x))
    first, second = (run(plan, x)["output"] for _ in range(2))
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.03)
    assert first.mean() == pytest.approx(1, abs=0.05) and (first != second).any()
    assert "dropout" not in op_names(ts.from_torch(net.eval(), x))


def test_draws_have_torchs_distributions():
    def forward(self, x):
        return torch.rand_like(x), torch.randn(x.shape), x.new_empty(x.shape).bernoulli_(0.8)

    x = torch.ones(4000)
    found = run(compiled(ts.from_torch(Calling(forward), x)), x).values()
    moments = [(y.mean(), y.var()) for y in found]
    np.testing.assert_allclose(moments, [(0.5, 1 / 12), (0, 1), (0.8, 0.16)], rtol=0.08, atol=0.05)


def test_cond_does_both_branches():
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: x + 1, lambda x: x * 2, (x,))

    plan = compiled(ts.from_torch(Calling(forward), torch.ones(2)))
    assert [run(plan, torch.full((2,), x))["output"][0] for x in (3.0, -3.0)] == [4, -6]


def test_a_buffer_may_decide_a_branch_or_a_shape():
    def forward(self, x):
        sums = x.new_zeros(int(self.groups.max()) + 1).index_add(0, self.groups, x)
        return sums * 2 if (self.groups > 0).all() else sums[: self.groups.tolist()[0]]

    for groups in ([2, 1, 3], [2, 0, 3]):
        assert_as_in_torch(Calling(forward, groups=torch.tensor(groups)), torch.randn(3))


def test_a_state_may_not_decide_a_branch():
    def forward(self, x):
        y = x if self.calls > 0 else -x
        self.calls += 1
        return y

    with pytest.raises(ts.Error, match=r"depends on the data.*if self.calls > 0"):
        ts.from_torch(Calling(forward, calls=torch.tensor(0)), torch.ones(3))


def test_a_rotary_embedding_by_complex_numbers():
    def forward(self, x):
        pairs = torch.view_as_complex(x.reshape(2, 3, 2, 2))
        return torch.view_as_real(pairs * self.turns[:3].view(1, 3, 2)).flatten(2)

    turns = torch.polar(torch.ones(5, 2), torch.randn(5, 2))
    assert_as_in_torch(Calling(forward, turns=turns), torch.randn(2, 3, 4))


def test_a_plain_attribute_that_carries_a_value_is_a_state():
    def forward(self, x):
        self.hidden = self.note = (self.hidden + x).tanh()
        return self.hidden

    net = Calling(forward)
    net.hidden, net.note = torch.zeros(3), torch.zeros(1)
    assert assert_as_in_torch(net, torch.randn(3), runs=3).states == ["hidden"]


def test_a_buffer_may_not_grow():
    def forward(self, x):
        self.seen = torch.cat([self.seen, x])
        return self.seen

    with pytest.raises(ts.Error, match="'seen' another shape"):
        ts.from_torch(Calling(forward, seen=torch.ones(1)), torch.ones(3))


def test_what_each_layer_works_out_again_is_held_once():
    def forward(self, x):
        for _ in range(3):
            x = x * torch.arange(5.0).cos()[None].expand(4, 5).contiguous()
        return x

    graph = ts.from_torch(Calling(forward), torch.ones(4, 5))
    assert [x.size for x in graph.constants] == [5]


def test_a_module_on_the_meta_device_is_profiled_and_not_run():
    with torch.device("meta"):
        net = nn.Sequential(nn.Linear(2**17, 2**17), nn.BatchNorm1d(2**17)).eval()
    graph = ts.from_torch(net, torch.ones(1, 2**17))
    assert sum(x.size for x in graph.constants) > 2**34
    plan = compiled(ts.from_torch(nn.Linear(4, 4, device="meta"), torch.ones(1, 4)))
    real = compiled(ts.from_torch(nn.Linear(4, 4), torch.ones(1, 4)))
    assert plan.profile.cycles == real.profile.cycles
    with pytest.raises(ts.Error, match="has no values: it lies on the meta device"):
        run(plan, torch.ones(1, 4))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_types_that_the_tiles_lack_become_float32(dtype):
    net, x = nn.Linear(3, 2, dtype=dtype), torch.randn(4, 3, dtype=dtype)
    with pytest.warns(UserWarning, match="becomes float32"):
        graph = ts.from_torch(net, x)
    assert_close(run(compiled(graph), x.float())["output"], net.float()(x.float()))


def test_unsupported_ops_are_listed_once_each_with_their_modules():
    def inverse():
        return Calling(lambda self, x: torch.linalg.inv(x))

    net = nn.Sequential(inverse(), inverse(), Calling(lambda self, x: x.lgamma().lgamma()))
    with pytest.raises(ts.Error) as refusal:
        ts.from_torch(net, torch.eye(3))
    _, gamma, inverted = str(refusal.value).splitlines()
    assert gamma.startswith("  aten.lgamma in 2 (Calling), at ")
    assert inverted.startswith("  aten.linalg_inv in 0 (Calling) and 1 (Calling), at ")


class Branch(nn.Module):
    def forward(self, x):
        if x.sum() > 0:
            return x
        return -x


def positive(x):
    kept = x[x > 0]
    return kept.sum()


class Selection(nn.Module):
    def forward(self, x):
        return positive(x)


class Number(nn.Module):
    def forward(self, x):
        return torch.ones(x.argmax().item())


@pytest.mark.parametrize(
    ("kind", "line"),
    [(Branch, "if x.sum() > 0:"), (Selection, "kept = x[x > 0]"), (Number, "x.argmax().item()")],
)
def test_what_depends_on_the_data_is_refused_with_the_users_line(kind, line, capfd):
    with pytest.raises(ts.Error, match="depends on the data") as refusal:
        ts.from_torch(nn.Sequential(kind()), torch.ones(3))
    number = next(i for i, x in enumerate(Path(__file__).read_text().splitlines(), 1) if line in x)
    assert f"test_modules.py, line {number} " in str(refusal.value)
    assert "\n" not in str(refusal.value) and capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.relu, torch.ones(2)), "expected a torch.nn.Module"),
        ((nn.Linear(2, 2),), "do not suit Linear.forward: missing a required argument: 'input'"),
        ((nn.Linear(2, 2), object()), "argument 'input' is a object"),
        ((nn.Linear(2, 2), torch.ones(3)), "cannot trace Linear"),
        ((nn.LazyLinear(2), torch.ones(3)), "'weight' has no shape yet"),
        (
            (nn.Identity(), torch.ones(2, dtype=torch.cfloat)),
            "'input': .*complex64 is not supported",
        ),
        ((Calling(lambda self, x: None), torch.ones(2)), "returns no tensor"),
        ((nn.Embedding(3, 2, max_norm=1), torch.tensor([1])), "'weight': forward writes to"),
    ],
)
def test_bad_calls(arguments, message):
    with pytest.raises(ts.Error, match=message):
        ts.from_torch(*arguments)


def test_without_torch_the_message_says_what_to_install():
    script = "import sys; sys.modules['torch'] = None; import tilesim; tilesim.from_torch(None)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "from_torch needs torch; install tilesim with its extra `torch`" in done.stderr
