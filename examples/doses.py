"""Give a drug by mouth twice a day, and check the result against a sum of single doses."""

import numpy as np

import componentvec as cv

DRUG = cv.ComponentVector(absorption=1.1, elimination=0.15)  # per hour
DOSES = {hour: {"gut": 4} for hour in range(0, 72, 12)}  # milligrams
SAMPLES = np.array([1, 2, 2, 12, 13, 50, 60, 72])  # none is taken between 24 and 48 hours


def body(t, u, du, drug):
    du.gut = -drug.absorption * u.gut
    du.blood = drug.absorption * u.gut - drug.elimination * u.blood


def after_one_dose(dose, hours):
    ka, ke, t = DRUG.absorption, DRUG.elimination, np.maximum(hours, 0)
    return dose * ka / (ka - ke) * (np.exp(-ke * t) - np.exp(-ka * t))


sol = cv.solve_ivp(
    body, (0, 72), {"gut": 0, "blood": 0}, t_eval=SAMPLES, args=(DRUG,), inplace=True,
    jumps=DOSES, engine="odeint",
)  # fmt: skip
expected = sum(after_one_dose(dose["gut"], SAMPLES - hour) for hour, dose in DOSES.items())
np.testing.assert_allclose(sol.u.blood, expected, rtol=1e-6)
for hour, amount in zip(sol.t, sol.u.blood, strict=True):
    print(f"{hour:2.0f} h: {amount:.4f} mg in the blood")
