"""Learn a pendulum's force with an Equinox network, and its friction as a number, with diffrax.

The network and the friction are one vector, which Adam and then L-BFGS train.
"""

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import componentvec as cv

jax.config.update("jax_enable_x64", True)
times = jnp.linspace(0, 3, 16)
start = cv.pack({"angle": [0.5, 1.5], "speed": [0, 0]}, backend="jax")
net = eqx.nn.MLP("scalar", "scalar", 8, 1, jnp.tanh, key=jax.random.key(0))


def pendulum(t, u, _):
    return cv.ComponentVector(angle=u.speed, speed=-jnp.sin(u.angle) - 0.2 * u.speed)


def learned(t, u, p):
    force = jax.vmap(cv.to_pytree(p.net, net))(u.angle)
    return cv.ComponentVector(angle=u.speed, speed=force - p.friction * u.speed)


def solve(fun, u0, p=None):
    term, saveat = diffrax.ODETerm(fun), diffrax.SaveAt(ts=times)
    return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 3, 0.2, u0, p, saveat=saveat).ys


observed = solve(pendulum, start)


def misfit(p):
    return jnp.mean((solve(learned, start, p) - observed).data ** 2)


def train(p, loss, optimizer, steps):
    def step(carry, _):
        p, state = carry
        value, grad = jax.value_and_grad(loss)(p)
        updates, state = optimizer.update(grad, state, p, value=value, grad=grad, value_fn=loss)
        return (optax.apply_updates(p, updates), state), None

    return jax.lax.scan(step, (p, optimizer.init(p)), length=steps)[0][0]


if __name__ == "__main__":
    p = cv.ComponentVector(net=cv.from_pytree(net), friction=0)
    p = train(p, misfit, optax.adam(0.05), 100)
    p = train(p, misfit, optax.lbfgs(), 100)
    print(f"loss {misfit(p):.0e}, friction {p.friction:.2f} (the truth is 0.2)")
