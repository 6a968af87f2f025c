"""From one long table, with a row for each dose or sample, to a fit of every subject.

The data are made up: 60 subjects get ten injections, and each has its own volume and clearance.
"""

import numpy as np
import pandas

import componentvec as cv


def make_up_a_table(count: int) -> pandas.DataFrame:
    random, rows = np.random.default_rng(0), []
    for subject in range(count):
        volume, clearance = np.array([1.5, 0.05]) * random.lognormal(0, 0.3, 2)
        given = (12 * np.arange(10) + random.uniform(0, 3, 10)).round(1)
        doses = random.choice([5, 10, 20], 10)
        rows += [(subject, hour, dose, np.nan) for hour, dose in zip(given, doses, strict=True)]
        for hour in random.uniform(3, 150, random.integers(4, 9)).round(1):
            left = (hour >= given) * np.exp(-clearance / volume * (hour - given))
            rows.append((subject, hour, np.nan, doses @ left / volume * random.lognormal(0, 0.05)))
    return pandas.DataFrame(rows, columns=["subject", "hour", "dose", "level"])


def body(t, u, p):
    return {"amount": -p.clearance / p.volume * u.amount}


def read(table: pandas.DataFrame) -> tuple[list, list, np.ndarray]:
    """Return each subject's sampling times and doses, and the levels in rows padded with NaN."""
    times, doses, levels = [], [], []
    for _, rows in table.sort_values("hour").groupby("subject"):
        samples, given = rows.dropna(subset="level"), rows.dropna(subset="dose")
        times.append(samples.hour)
        levels.append(samples.level.reset_index(drop=True))
        # Two rows at one time are added up, since a mapping has each time once.
        totals = given.groupby("hour").dose.sum()
        doses.append({hour: {"amount": dose} for hour, dose in totals.items()})
    return times, doses, pandas.concat(levels, axis=1).to_numpy().T


EMPTY, TYPICAL = cv.ComponentVector(amount=0), cv.ComponentVector(volume=1, clearance=0.1)


def main() -> None:
    times, doses, seen = read(make_up_a_table(60))
    solve = cv.compile_ivp(body, (0, 150), EMPTY, t_eval=times, jumps=doses, args=(TYPICAL,))

    def residual(p):
        subjects = cv.pack(p.to_dict(), TYPICAL.axis)
        return np.log(solve(EMPTY, subjects).amount / p.volume[:, None] / seen)

    guess = {name: np.full(len(seen), value) for name, value in TYPICAL.to_dict().items()}
    fit = cv.least_squares(residual, guess, log=True, nan_policy="omit")
    print(f"{len(seen)} subjects")
    for name in guess:
        share = np.median(fit.stderr[name] / fit.x[name])
        print(f"{name:<9} median {np.median(fit.x[name]):.3g}, each known to about {share:.0%}")


if __name__ == "__main__":
    main()
