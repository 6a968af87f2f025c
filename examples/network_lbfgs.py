"""Train a small PyTorch network with SciPy's L-BFGS-B. The gradient comes from autograd."""

import torch
from torch import nn

import componentvec as cv
import componentvec.torch as cvt

torch.manual_seed(0)
x = torch.linspace(-3, 3, 100)[:, None]
y = torch.sin(2 * x)
model = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 1))


def loss(theta):
    return nn.functional.mse_loss(cvt.call(model, theta, x), y)


result = cv.minimize(loss, cvt.from_module(model), method="L-BFGS-B", options={"maxiter": 300})
cvt.to_module(result.x, model)
error = nn.functional.mse_loss(model(x), y).item()
assert error < 1e-3
print(f"mean squared error {error:.1e} after {result.nit} iterations")
