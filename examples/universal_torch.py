"""Learn a pendulum's force with a network, and its friction as a number, in PyTorch.

The network and the friction are one vector, which Adam and then L-BFGS train.
"""

import torch
from torch import nn

import componentvec as cv
import componentvec.torch as cvt

torch.manual_seed(0)
torch.set_default_dtype(torch.float64)
device = "cuda" if cv.is_available("torch", "cuda") else "cpu"
times = torch.linspace(0, 3, 16, device=device)
start = cv.pack({"angle": [0.5, 1.5], "speed": [0, 0]}, backend="torch", device=device)
net = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1)).to(device)


def pendulum(t, u):
    return {"angle": u.speed, "speed": -torch.sin(u.angle) - 0.2 * u.speed}


def learned(t, u, p):
    force = cvt.call(net, p.net, u.angle[:, None])[:, 0]
    return {"angle": u.speed, "speed": force - p.friction * u.speed}


observed = cvt.odeint(pendulum, start, times)


def misfit(p):
    path = cvt.odeint(learned, start, times, params=p, method="rk4")
    return (path - observed).data.square().mean()


def train(tensors, loss, adam_steps=40, lbfgs_steps=40):
    def closure():
        optimizer.zero_grad()
        (value := loss()).backward()
        return value

    optimizer = torch.optim.Adam(tensors, lr=0.05)
    for _ in range(adam_steps):
        optimizer.step(closure)
    optimizer = torch.optim.LBFGS(tensors, max_iter=lbfgs_steps, line_search_fn="strong_wolfe")
    optimizer.step(closure)


if __name__ == "__main__":
    p = cvt.parameters(net=net, friction=0)
    train([p.data], lambda: misfit(p))
    print(f"loss {misfit(p).item():.0e}, friction {p.friction.item():.1f} (the truth is 0.2)")
