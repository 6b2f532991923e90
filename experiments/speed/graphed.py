"""The PyTorch peer with fixed shapes and no wait for the host, so that a CUDA graph can hold it.

With `compiled`, its loss and its selection go through `torch.compile`, and its network is in
bfloat16. Without a GPU the same step runs eagerly, which is how it is tested.
"""

import torch
from torch.nn import functional as F

from experiments.speed import peer
from experiments.speed.peer import DEVICE, PER_CLASS, REPLAY, Rows


class Graphed:
    def __init__(self, method, form, stream, search, compiled=False):
        self.eager = peer.ER(form, len(stream.data.classes)) if method == "er" else None
        self.eager = self.eager or peer.DeepCCG(form, search)
        self.net, self.work = self.eager.net, self._er if method == "er" else self._deepccg
        self.compiled = compiled
        self.loss_of = self._er_loss if method == "er" else self._eq_3
        self.select = self._select
        if compiled:
            self.loss_of, self.select = map(torch.compile, (self.loss_of, self.select))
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

    def _embed(self, x):
        with torch.autocast(
            DEVICE.type, torch.bfloat16, enabled=self.compiled, cache_enabled=False
        ):
            return self.net(x).float()

    def _descend(self, loss):
        self.eager.optimiser.zero_grad()
        loss.backward()
        self.eager.optimiser.step()

    def _er_loss(self, replayed):
        pairs = zip(self.memory.take(replayed), self.batch, strict=True)
        x, y, _, allowed = (torch.cat(pair) for pair in pairs)
        return self.eager.loss(self._embed(x), y, allowed)

    def _er(self, _):
        self._descend(self.loss_of(self._draw()))
        places = torch.arange(1, len(self.batch.y) + 1, device=DEVICE)
        slots = (torch.rand(len(places), device=DEVICE) * (self.count + places)).long()
        self.memory.put(slots.clamp(max=self.size), self.batch)

    def _deepccg(self, replayed):
        loss, *embedded = self.loss_of(self._draw() if replayed is None else replayed)
        self._descend(loss)
        self.memory.put(self.select(*embedded), self.batch)
        return loss.detach()

    def _eq_3(self, replayed):
        memory, batch = self.memory, self.batch
        tasks = torch.cat([memory.task[replayed], batch.task[:1]])
        needed = self.filled & (memory.task[:, None] == tasks).any(1)
        slots = needed.float().topk(self.needed).indices
        stored, is_replayed = memory.take(slots), slots[:, None] == replayed
        z = self._embed(torch.cat([stored.x, batch.x]))
        stored_z, new_z = z[: self.needed], z[self.needed :]

        classes = torch.arange(batch.allowed.shape[1], device=DEVICE)[:, None]
        members = ((stored.y == classes) & needed[slots] & ~is_replayed.any(1)).float()
        means = members @ stored_z / members.sum(1, keepdim=True).clamp(min=1)
        queries = torch.cat([is_replayed.T.float() @ stored_z, new_z])
        logits = (2 * queries @ means.T - means.square().sum(1)) / 2.2
        allowed = torch.cat([memory.allowed[replayed], batch.allowed])
        y = torch.cat([memory.y[replayed], batch.y])
        loss = F.cross_entropy(logits.masked_fill(~allowed, -torch.inf), y, reduction="sum")
        return loss, slots, needed[slots], stored_z.detach(), new_z.detach()

    def _select(self, slots, needed, stored_z, new_z):
        """A search for each row's class. Rows of one class follow that of the first of them."""
        batch = self.batch
        classmates = batch.y[:, None] == batch.y
        owned = (
            ((self.memory.y[slots] == batch.y[:, None]) & needed).float().topk(PER_CLASS).indices
        )
        kept = self.eager.choose(stored_z[owned], new_z, classmates)
        kept = kept[classmates.float().argmax(1)]
        enters = kept[:, PER_CLASS:].diagonal()
        rank = (classmates & enters).tril().sum(1, keepdim=True) - 1
        leaves = kept[:, :PER_CLASS].float().argsort(1).gather(1, rank.clamp(min=0))
        return torch.where(enters, slots[owned.gather(1, leaves)[:, 0]], self.size)
