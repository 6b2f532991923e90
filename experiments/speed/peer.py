"""`er` and `deepccg` in careful eager PyTorch, on the same network. This file imports no JAX."""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
REPLAY, PER_CLASS = 10, 10


class Form(NamedTuple):
    """Ways to compute the same step. The benchmark uses whichever is fastest."""

    channels_last: bool
    group_norm: bool  # one group a channel is instance norm, by another kernel
    by_task: bool = False  # DeepCCG: one backward pass a task, which keeps the batches small


class ResNet18(nn.Module):
    def __init__(self, form, width=11):
        super().__init__()

        def layer(size, old, new, stride=1):
            norm = (
                nn.GroupNorm(new, new) if form.group_norm else nn.InstanceNorm2d(new, affine=True)
            )
            return nn.Sequential(nn.Conv2d(old, new, size, stride, size // 2, bias=False), norm)

        self.layers, old = nn.ModuleDict({"stem": layer(3, 3, width)}), width
        for block in range(8):
            new = width << block // 2
            self.layers[f"block{block}_first"] = layer(3, old, new, new // old)
            self.layers[f"block{block}_second"] = layer(3, new, new)
            self.layers[f"block{block}_skip"] = (
                nn.Identity() if old == new else layer(1, old, new, 2)
            )
            old = new
        self.format = torch.channels_last if form.channels_last else torch.contiguous_format
        self.to(DEVICE, memory_format=self.format)

    def forward(self, pixels):
        x = pixels.permute(0, 3, 1, 2).to(torch.float32, memory_format=self.format) / 127.5 - 1
        x = self.layers["stem"](x).relu_()
        for block in range(8):
            first, second, skip = (
                self.layers[f"block{block}_{n}"] for n in ("first", "second", "skip")
            )
            x = (second(first(x).relu_()) + skip(x)).relu_()
        return x.mean((2, 3))

    def load(self, params):
        """Takes the weights of ccgjax's ResNet18."""
        for name, p in params.items():
            conv, norm = self.layers[name]
            conv.load_state_dict({"weight": torch.tensor(p["kernel"]).permute(3, 2, 0, 1)})
            norm.load_state_dict(
                {"weight": torch.tensor(p["scale"]), "bias": torch.tensor(p["offset"])}
            )


class Rows(NamedTuple):
    x: torch.Tensor
    y: torch.Tensor
    task: torch.Tensor
    allowed: torch.Tensor

    @classmethod
    def of(cls, batch):
        x, y, task, allowed = (torch.tensor(getattr(batch, f), device=DEVICE) for f in cls._fields)
        return cls(x, y.long(), task, allowed)

    def take(self, index):
        return Rows(*(column[index] for column in self))

    def put(self, index, rows):
        for column, new in zip(self, rows, strict=True):
            column[index] = new


class Eager:
    def place(self, rows):
        """The memory to pass to `step`."""
        return rows


class ER(Eager):
    """Starts from a full memory."""

    def __init__(self, form, classes):
        self.net, self.head = ResNet18(form), nn.Linear(88, classes, device=DEVICE)
        parameters = [*self.net.parameters(), *self.head.parameters()]
        self.optimiser = torch.optim.SGD(parameters, 0.1, foreach=True)

    def step(self, memory, batch, count):
        self.learn(memory.take(torch.randperm(len(memory.y), device=DEVICE)[:REPLAY]), batch)
        slots = (torch.rand(len(batch.y)) * (count + 1 + torch.arange(len(batch.y)))).long()
        if (kept := slots < len(memory.y)).any():
            memory.put(slots[kept], batch.take(kept))

    def learn(self, replay, batch):
        x, y, _, allowed = (torch.cat(pair) for pair in zip(replay, batch, strict=True))
        self.optimiser.zero_grad()
        self.loss(self.net(x), y, allowed).backward()
        self.optimiser.step()

    def loss(self, z, y, allowed):
        logits = self.head(z).masked_fill(~allowed, -torch.inf)
        losses = F.cross_entropy(logits, y, reduction="none")
        return losses[:REPLAY].mean() + losses[REPLAY:].mean()


class DeepCCG(Eager):
    """Starts from a memory in which every class so far has all its examples."""

    def __init__(self, form, search):
        self.net, self.by_task, self.search = ResNet18(form), form.by_task, search
        self.optimiser = torch.optim.SGD(self.net.parameters(), 0.1, foreach=True)

    def step(self, memory, batch, count, replayed=None):
        if replayed is None:
            replayed = torch.randperm(len(memory.y), device=DEVICE)[:REPLAY]
        is_replayed = torch.zeros_like(memory.y, dtype=torch.bool).index_fill_(0, replayed, True)
        tasks = torch.cat([memory.task[replayed], batch.task]).unique()
        self.optimiser.zero_grad()
        total = 0
        # The current task has the highest number, so the last group holds the batch.
        groups = tasks[:, None] if self.by_task else tasks[None]
        for i, group in enumerate(groups):
            slots = torch.isin(memory.task, group).nonzero()[:, 0]
            new = batch.take(slice(None if i == len(groups) - 1 else 0))
            x, y, _, allowed = (
                torch.cat(pair) for pair in zip(memory.take(slots), new, strict=True)
            )
            z, query = self.net(x), F.pad(is_replayed[slots], (0, len(new.y)), value=True)
            members = F.one_hot(y[~query], allowed.shape[1]).float().T
            means = members @ z[~query] / members.sum(1, keepdim=True).clamp(min=1)
            logits = (2 * z[query] @ means.T - means.square().sum(1)) / 2.2
            logits = logits.masked_fill(~allowed[query], -torch.inf)
            loss = F.cross_entropy(logits, y[query], reduction="sum")
            loss.backward()
            total += loss.detach()
        self.optimiser.step()
        self.select(memory, batch, slots, z.detach())
        return total

    def select(self, memory, batch, slots, z):
        labels = batch.y.unique()[:, None]
        owned = (memory.y[slots] == labels).nonzero()[:, 1].view(-1, PER_CLASS)
        kept = self.choose(z[owned], z[len(slots) :], batch.y == labels)
        entering = kept[:, PER_CLASS:].nonzero()[:, 1]
        memory.put(slots[owned[~kept[:, :PER_CLASS]]], batch.take(entering))

    def choose(self, owned_z, new_z, members):
        """The same search as ccgjax's, batched over some classes and the restarts."""
        valid = F.pad(members, (PER_CLASS, 0), value=True)[:, None].float()
        z = torch.cat([owned_z, new_z.expand(len(members), -1, -1)], 1)
        z = (z - valid @ z / valid.sum(2, keepdim=True)) * valid.mT
        gram = z @ z.mT / z.square().sum((1, 2), keepdim=True) * valid.sum(2, keepdim=True)

        size, search = gram.shape[1], self.search
        beta = torch.rand(len(members), search.restarts, size, device=DEVICE) * valid
        for _ in range(search.steps):
            pull, norm = beta @ gram, beta.sum(2, keepdim=True).clamp(min=1e-6)
            slope = 2 * (pull - (pull * beta).sum(2, keepdim=True) / norm) / norm**2
            beta = (beta - search.rate * (slope + search.penalty)).clamp(0, 1) * valid
        kept = torch.zeros_like(beta).scatter_(2, (beta + valid).topk(PER_CLASS).indices, 1)
        own, places = gram.diagonal(0, 1, 2)[:, None], torch.arange(size, device=DEVICE)
        for _ in range(search.swaps):
            pull = 2 * kept @ gram
            change = (own - pull)[..., None] + (own + pull)[..., None, :] - 2 * gram[:, None]
            best, at = (change * kept[..., None] * (valid - kept)[..., None, :]).flatten(2).min(2)
            moved = (places == (at % size)[..., None]).float()
            moved -= (places == (at // size)[..., None]).float()
            kept += moved * (best < 0)[..., None]
        best = (kept @ gram * kept).sum(2).argmin(1)
        return kept[torch.arange(len(members), device=DEVICE), best].bool()


def wait():
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
