"""Training a module on the tiles follows torch, and the result goes back into it."""

import copy

import numpy as np
import pytest

import tilesim as ts
from tests.support.torch_modules import Calling, assert_close, compiled, run, torch

nn, F = torch.nn, torch.nn.functional
STEPS, WORDS = 8, 11


class Net(nn.Module):
    """It has a tie, padding, a frozen layer, statistics, a scalar and a layer that is not used."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, 6, padding_idx=0)
        self.frozen = nn.Linear(6, 6).requires_grad_(False)
        self.norm, self.unused = nn.BatchNorm1d(6), nn.Linear(2, 2)
        self.temperature = nn.Parameter(torch.tensor(0.1))
        self.head = nn.Linear(6, WORDS)
        self.head.weight = self.words.weight
        self.offset = nn.Buffer(torch.randn(6))

    def forward(self, ids):
        x = self.norm(self.frozen(self.words(ids)).tanh() + self.offset)
        return self.head(x) * self.temperature.exp()


def rate(step):
    return 0.02 * min(1, (step + 1) / 4)


def batches():
    ids = torch.randint(WORDS, (STEPS, 16), generator=torch.Generator().manual_seed(1))
    return list(enumerate(zip(ids, ((ids + 1) % WORDS).where(ids != 3, -100))))


def step_of(net, **options):
    graph = ts.from_torch(net, torch.zeros(16, dtype=torch.int64))
    step = ts.training(graph, "cross-entropy", "adamw", weight_decay=0.1, clip_norm=0.5)
    return compiled(step, **options)


def losses_on_tiles(plan, numbered):
    losses = []
    for step, batch in numbered:
        plan.set_state("learning_rate", rate(step))
        losses.append(float(run(plan, *batch)["loss"]))
    return losses


def losses_in_torch(net):
    optimizer, losses = torch.optim.AdamW(net.parameters(), weight_decay=0.1), []
    for step, (ids, labels) in batches():
        optimizer.param_groups[0]["lr"] = rate(step)
        optimizer.zero_grad()
        (loss := F.cross_entropy(net(ids), labels)).backward()
        nn.utils.clip_grad_norm_(net.parameters(), 0.5)
        optimizer.step()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize(("precision", "tolerance"), [("model", 1e-4), ("half", 2e-2)])
def test_adamw_follows_torch_and_the_weights_load_back(precision, tolerance):
    torch.manual_seed(0)
    net, other = Net(), Net()
    plan = step_of(net, precision=precision)
    np.testing.assert_allclose(losses_on_tiles(plan, batches()), losses_in_torch(net), tolerance)
    other.load_state_dict({name: torch.from_numpy(x) for name, x in plan.weights().items()})
    for name, wanted in net.state_dict().items():
        assert_close(other.state_dict()[name].numpy(), wanted, name, tolerance)


def test_saved_states_resume_in_a_new_plan():
    torch.manual_seed(0)
    first, second = step_of(net := Net()), step_of(net)
    losses_on_tiles(first, batches()[:4])
    for name in first.states:
        second.set_state(name, first.state(name))
    assert losses_on_tiles(second, batches()[4:]) == losses_on_tiles(first, batches()[4:])


def test_a_refused_step_leaves_the_buffers_as_they_were():
    plan, (_, (ids, labels)) = step_of(Net()), batches()[0]
    before = plan.weights()
    with pytest.raises(ts.Error, match="must be a class"):
        run(plan, ids, labels + 200)
    np.testing.assert_equal(plan.weights(), before)


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, grad):
        return -grad


def without_gradient(self, x):
    with torch.no_grad():
        size = self.w.abs().max()
    return x @ (self.w / size)


def clamped_unseen(self, x):
    y = x @ self.w
    with torch.no_grad():
        y.clamp_(-0.5, 0.5)
    return y


def clamped_through_data(self, x):
    y = x @ self.w
    y.data.clamp_(-0.5, 0.5)
    return y


def rounded_through_data(self, x):
    y = x @ self.w
    y.data = y.data.round()
    return y


def scaled_by_a_state(self, x):
    with torch.no_grad():
        self.size.copy_(self.w.norm())
    return x @ self.w / self.size


def pruned(self, x):
    return x @ (self.w * (self.w > 0))


def checkpointed(self, x):
    return torch.utils.checkpoint.checkpoint(lambda x: (x @ self.w).sin(), x, use_reentrant=False)


@pytest.mark.parametrize(
    "forward",
    [
        without_gradient,
        clamped_unseen,
        clamped_through_data,
        rounded_through_data,
        scaled_by_a_state,
        pruned,
        checkpointed,
    ],
)
def test_gradients_flow_where_they_do_in_torch(forward):
    torch.manual_seed(0)
    net = Calling(forward, w=nn.Parameter(torch.randn(4, 4)), size=torch.ones(()))
    x, target = torch.randn(2, 8, 4)
    plan = compiled(ts.training(ts.from_torch(net, x), "mse", learning_rate=0.5))
    twin = copy.deepcopy(net)
    optimizer = torch.optim.SGD(twin.parameters(), 0.5)
    for _ in range(4):
        run(plan, x, target)
        optimizer.zero_grad()
        F.mse_loss(twin(x), target).backward()
        optimizer.step()
    assert_close(plan.weights()["w"], twin.w)


def test_a_backward_of_the_users_own_is_not_passed_over():
    net = Calling(lambda self, x: Reversal.apply(x * self.w), w=nn.Parameter(torch.ones(3)))
    graph = ts.from_torch(net, x := torch.tensor([0.2, 1.7, 3.1]))
    assert run(compiled(graph), x)["output"].tolist() == [0, 2, 3]
    with pytest.raises(ts.Error, match="Reversal"):
        ts.training(graph, "mse")


def test_parameters_that_only_share_memory_are_not_trained_apart():
    net = nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 3))
    net[1].weight = nn.Parameter(net[0].weight.t())
    graph = ts.from_torch(net, x := torch.ones(1, 3))
    assert_close(run(compiled(graph), x)["output"], net(x))
    with pytest.raises(ts.Error, match=r"'0\.weight' and '1\.weight' share memory"):
        ts.training(graph, "mse")


def test_a_parameter_may_be_named_as_an_input():
    class Scaled(nn.Linear):
        def forward(self, weight):
            return super().forward(weight)

    plan = compiled(ts.training(ts.from_torch(net := Scaled(2, 2), torch.ones(2)), "mse"))
    plan.run({"weight": [1, 2], "target": [0, 0]})
    assert not np.array_equal(plan.weights()["weight"], net.weight.detach())
