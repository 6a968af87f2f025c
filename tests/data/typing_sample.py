"""Read by mypy and pyright, never run. Each must complain about just the marked lines."""

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import componentvec as cv


class Lorenz(cv.Struct):
    x: float
    y: float = 0.0

    def total(self) -> float:
        return self.x + self.y


class State(cv.Struct):
    lorenz: Lorenz
    field: NDArray[np.float64]
    swarm: list[Lorenz]


u = State(lorenz=Lorenz(x=1), field=np.zeros(3), swarm=[Lorenz(x=2)])
assert_type(u.lorenz.x, float)
assert_type(u.field, NDArray[np.float64])
assert_type(u.swarm[0].total(), float)
assert_type(u + u, State)
assert_type((2 * -u / 3).lorenz, Lorenz)
assert_type(u.copy().to(dtype="float32"), State)
assert_type(cv.replace(u, field=0), State)
assert_type(cv.zeros_like(u), State)
assert_type(u[-1], State)
assert_type(cv.solve_ivp(lambda t, u: u, (0, 1), u).u[-1].lorenz.x, float)
assert_type(cv.solve_ivp(lambda t, u: u, (0, 1), u)(0.5), State)
assert_type(cv.minimize(lambda p: 0, u).x, State)
assert_type(cv.least_squares(lambda p: p, u).stderr.lorenz, Lorenz)
assert_type(cv.root(lambda p: p, u).x, State)
u.lorenz.x = 2.0
u += 1

print(u.lorenz.z)  # error
print((u + u).feild)  # error
print(cv.minimize(lambda p: 0, u).x.lorentz)  # error
u.lorenz.z = 1.0  # error
u.lorenz.x = "one"  # error
Lorenz(x=1, z=2)  # error
Lorenz()  # error

free = cv.ComponentVector(a=1, layer={"W": np.eye(2)})
free.layer.W = free.a + free["layer.W"] + free[0] * 2.0
free.a = float(free[0]) + float(np.linalg.norm(free)) + cv.minimize(lambda p: 0, free).fun
assert_type((free * 2).anything, Any)
assert_type(cv.ComponentVector(free.data, free.axis), cv.ComponentVector)
