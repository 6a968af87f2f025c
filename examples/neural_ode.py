"""Learn a pendulum's missing force with a neural ODE, on a GPU if there is one."""

import torch

import componentvec as cv
import componentvec.torch as cvt
from componentvec import ComponentVector

torch.manual_seed(0)
device = "cuda" if cv.is_available("torch", "cuda") else "cpu"
times = torch.linspace(0, 3, 16, device=device)
start = ComponentVector(angle=torch.tensor([0.5, 1.5]), speed=torch.zeros(2)).to(device)


def pendulum(t, u):
    return {"angle": u.speed, "speed": -torch.sin(u.angle) - 0.2 * u.speed}


def learned(t, u, p):
    hidden = torch.tanh(u.angle[:, None] * p.net.W + p.net.b)
    return {"angle": u.speed, "speed": hidden @ p.net.out - p.friction * u.speed}


observed = cvt.odeint(pendulum, start, times)
net = {"W": torch.randn(8), "b": torch.zeros(8), "out": torch.zeros(8)}
p = ComponentVector(net=net, friction=0).to(device)
optimizer = torch.optim.Adam([p.data.requires_grad_()], lr=0.05)
for _ in range(120):
    optimizer.zero_grad()
    path = cvt.odeint(learned, start, times, params=p, method="rk4")
    loss = (path - observed).data.square().mean()
    loss.backward()
    optimizer.step()

assert loss.item() < 1e-3
print(f"loss {loss.item():.1e}, friction {p.friction.item():.2f} (the truth is 0.2)")
