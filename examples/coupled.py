"""Write and check two subsystems alone, then couple them without touching either.

A motor drives a mass on a spring through a rack.
"""

import numpy as np

import componentvec as cv
from componentvec import ComponentVector


def motor(u, p, volts, load):
    return {
        "current": (volts - p.resistance * u.current - p.k * u.speed) / p.inductance,
        "speed": (p.k * u.current - load) / p.inertia,
    }


def spring(u, p, force):
    return {"x": u.v, "v": (force - p.stiffness * u.x - p.damping * u.v) / p.mass}


def machine(t, u, p):
    drag = p.coupling * (u.motor.speed - u.spring.v)
    return {
        "motor": motor(u.motor, p.motor, p.volts, drag),
        "spring": spring(u.spring, p.spring, drag),
    }


def settle(fun, start, p):
    return cv.solve_ivp(fun, (0, 200), start, args=(p,)).u[-1]


motor_p = ComponentVector(resistance=1, inductance=0.5, k=0.1, inertia=0.01)
motor_start = ComponentVector(current=0, speed=0)
free = settle(lambda t, u, p: motor(u, p, volts=12, load=0), motor_start, motor_p)
assert np.isclose(free.speed, 12 / motor_p.k), "with no load, the back EMF meets the supply"

spring_p = ComponentVector(stiffness=4, damping=1, mass=1)
spring_start = ComponentVector(x=0, v=0)
pushed = settle(lambda t, u, p: spring(u, p, force=2), spring_start, spring_p)
assert np.isclose(pushed.x, 2 / spring_p.stiffness), "Hooke's law"

p = ComponentVector(motor=motor_p, spring=spring_p, coupling=0.02, volts=12)
start = ComponentVector(motor=motor_start, spring=spring_start)
final = settle(machine, start, p)
steady = cv.root(lambda u: machine(0, u, p), start).x
assert np.allclose(final, steady), "the coupled machine settles where its derivative is zero"
print(steady)
