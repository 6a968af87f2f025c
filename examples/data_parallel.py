"""Data-parallel training with one collective a step.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/data_parallel.py
"""

import torch
import torch.distributed as dist
from torch import nn

import componentvec.torch as cvt

dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())  # each process has its own data, and its own first weights
x = torch.randn(256, 4)
y = x @ torch.tensor([[1.0], [-2.0], [0.5], [3.0]])

model = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))
theta = cvt.bind(model)
dist.broadcast(theta.data.detach(), src=0)
optimizer = torch.optim.Adam([theta.data], lr=0.03)

for _ in range(200):
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(x), y)
    loss.backward()
    gradient = cvt.grad(theta)
    dist.all_reduce(gradient.data)
    gradient /= dist.get_world_size()
    optimizer.step()

assert loss.item() < 0.1
if dist.get_rank() == 0:
    print(f"{dist.get_world_size()} processes, loss {loss.item():.3f}")
dist.destroy_process_group()
