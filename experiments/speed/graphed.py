"""The PyTorch peer with fixed shapes and no wait for the host, so that a CUDA graph can hold it.

Without a GPU the same step runs eagerly, which is how it is tested.
"""

import torch
from torch.nn import functional as F

from experiments.speed import peer
from experiments.speed.peer import DEVICE, PER_CLASS, REPLAY, Rows


class Graphed:
    def __init__(self, method, form, stream, search):
        self.eager = peer.ER(form, len(stream.data.classes)) if method == "er" else None
        self.eager = self.eager or peer.DeepCCG(form, search)
        self.net, self.work = self.eager.net, self._er if method == "er" else self._deepccg
        self.size = PER_CLASS * len(stream.data.classes)
        self.needed = min((REPLAY + 1) * PER_CLASS * len(stream.tasks[0]), self.size)
        self.batch = Rows.of(stream[0])
        # One slot more, where the rows go that are not kept.
        self.memory = Rows(*(a.new_zeros(self.size + 1, *a.shape[1:]) for a in self.batch))
        self.filled = torch.zeros(self.size + 1, dtype=torch.bool, device=DEVICE)
        self.count, self.graph = torch.zeros((), device=DEVICE), None

    def place(self, rows):
        self.filled.zero_()[: len(rows.y)] = True
        self.memory.put(slice(len(rows.y)), rows)

    def step(self, memory, batch, count, replayed=None):
        self.batch.put(slice(None), batch)
        self.count.fill_(count)
        if DEVICE.type != "cuda" or replayed is not None:
            return self.work(replayed)
        if self.graph is None:
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                for _ in range(3):
                    self.work(None)
            torch.cuda.current_stream().wait_stream(side)
            self.graph = torch.cuda.CUDAGraph()
            self.eager.optimiser.zero_grad()
            with torch.cuda.graph(self.graph):
                self.loss = self.work(None)
        self.graph.replay()
        return self.loss

    def _draw(self):
        return (torch.rand(self.size + 1, device=DEVICE) + self.filled).topk(REPLAY).indices

    def _er(self, _):
        self.eager.learn(self.memory.take(self._draw()), self.batch)
        places = torch.arange(1, len(self.batch.y) + 1, device=DEVICE)
        slots = (torch.rand(len(places), device=DEVICE) * (self.count + places)).long()
        self.memory.put(slots.clamp(max=self.size), self.batch)

    def _deepccg(self, replayed):
        memory, batch = self.memory, self.batch
        replayed = self._draw() if replayed is None else replayed
        tasks = torch.cat([memory.task[replayed], batch.task[:1]])
        needed = self.filled & (memory.task[:, None] == tasks).any(1)
        slots = needed.float().topk(self.needed).indices
        stored, is_replayed = memory.take(slots), slots[:, None] == replayed
        z = self.net(torch.cat([stored.x, batch.x]))
        stored_z, new_z = z[: self.needed], z[self.needed :]

        classes = torch.arange(batch.allowed.shape[1], device=DEVICE)[:, None]
        members = ((stored.y == classes) & needed[slots] & ~is_replayed.any(1)).float()
        means = members @ stored_z / members.sum(1, keepdim=True).clamp(min=1)
        queries = torch.cat([is_replayed.T.float() @ stored_z, new_z])
        logits = (2 * queries @ means.T - means.square().sum(1)) / 2.2
        allowed = torch.cat([memory.allowed[replayed], batch.allowed])
        y = torch.cat([memory.y[replayed], batch.y])
        loss = F.cross_entropy(logits.masked_fill(~allowed, -torch.inf), y, reduction="sum")
        self.eager.optimiser.zero_grad()
        loss.backward()
        self.eager.optimiser.step()

        # A search for each row's class. Rows of one class then follow that of the first of them.
        classmates = batch.y[:, None] == batch.y
        owned = ((stored.y == batch.y[:, None]) & needed[slots]).float().topk(PER_CLASS).indices
        kept = self.eager.choose(stored_z.detach()[owned], new_z.detach(), classmates)
        kept = kept[classmates.float().argmax(1)]
        enters = kept[:, PER_CLASS:].diagonal()
        rank = (classmates & enters).tril().sum(1, keepdim=True) - 1
        leaves = kept[:, :PER_CLASS].float().argsort(1).gather(1, rank.clamp(min=0))
        memory.put(torch.where(enters, slots[owned.gather(1, leaves)[:, 0]], self.size), batch)
        return loss.detach()
