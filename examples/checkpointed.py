"""A training loop with three avoidable problems. docs/fixing.md removes them."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(16, 64), nn.Linear(64, 16)

    def forward(self, x):
        h = self.up(x).relu()
        if h.isnan().any():
            raise ValueError("NaN in a block")
        return x + self.down(h)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(3))

    def forward(self, x):
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False)
        return x.pow(2).mean()


torch.manual_seed(0)
model = torch.compile(Net())
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 6)


@torch.compile
def update():
    optimizer.step()


for length in (8, 8, 12, 5, 9, 7):
    x = torch.randn(4, length, 16)
    loss = model(x)
    loss.backward()
    update()
    optimizer.zero_grad()
    scheduler.step()
print(f"{loss.item():.4f}")
