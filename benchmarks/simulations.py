"""Mean ARI on tables simulated from processes that the default's model does not describe.

python -m benchmarks.simulations [--generator FILE] [--first-seed 0] [--seeds 3]

FILE is a Python file whose `generate_tables(seeds)` yields a family's name, a seed and a table with
`frame` and `truth`. Without it, the three families of this module are scored.
"""

import argparse
import runpy
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.parallel import Parallel, delayed

from benchmarks.planted import score_method

ROW_COUNT = 5000


class Table(NamedTuple):
    frame: pd.DataFrame
    truth: np.ndarray


def simulate_sensor_batches(generator, truth, k):
    """Each of six instruments has its own gain and offset, and readings saturate."""
    instruments = generator.integers(6, size=ROW_COUNT)
    signals = generator.normal(generator.normal(0, 2, (k, 7))[truth])
    gains, offsets = generator.lognormal(0, 0.1, (6, 7)), generator.normal(0, 2, (6, 7))
    readings = (signals * gains[instruments] + offsets[instruments]).clip(-8, 8)
    frame = pd.DataFrame(readings).add_prefix("channel_")
    return frame.assign(instrument=np.array(list("ABCDEF"))[instruments])


def simulate_household_budgets(generator, truth, k):
    """Spending by purpose grows with income, each purpose at an elasticity of its own."""
    income = generator.lognormal(8, 0.6, (ROW_COUNT, 1))
    elasticities, tastes = generator.uniform(0.3, 1.4, 8), generator.normal(0, 0.5, (k, 8))
    spending = 200 * (income / 3000) ** elasticities * generator.lognormal(tastes[truth], 0.25)
    spending *= generator.random(spending.shape) > 0.05
    return pd.DataFrame(spending.round(2)).add_prefix("spent_").assign(income=income.round(-1))


def simulate_support_tickets(generator, truth, k):
    """Optional fields depend on the channel, which also lengthens the handling times."""
    is_phone = generator.random(ROW_COUNT) < 0.4
    minutes = generator.gamma(9, generator.lognormal(0, 0.7, (k, 5))[truth])
    frame = pd.DataFrame((minutes * np.where(is_phone, 1.8, 1)[:, None]).round(1))
    topics = generator.multinomial(1, generator.dirichlet(np.full(8, 0.3), k)[truth]).argmax(axis=1)
    return frame.add_prefix("minutes_").assign(
        topic=np.array(list("abcdefgh"))[topics],
        channel=np.where(is_phone, "phone", "web"),
        hold_seconds=np.where(is_phone, generator.exponential(90, ROW_COUNT), np.nan),
        browser=np.where(is_phone, None, generator.choice(["x", "y", "z"], ROW_COUNT)),
    )


def generate_tables(seeds):
    for simulate in (simulate_sensor_batches, simulate_household_budgets, simulate_support_tickets):
        for seed in seeds:
            generator = np.random.default_rng(seed)
            k = int(generator.integers(3, 7))
            truth = generator.choice(k, ROW_COUNT, p=generator.dirichlet(np.full(k, 6)))
            family = simulate.__name__.removeprefix("simulate_")
            yield family, seed, Table(simulate(generator, truth, k), truth)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--generator")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    module = runpy.run_path(arguments.generator) if arguments.generator else globals()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    tables = list(module["generate_tables"](seeds))
    runs = Parallel(-1)(
        delayed(score_method)(table.frame, table.truth, {}, "auto", "one_pass")
        for *_, table in tables
    )
    scores = pd.DataFrame(runs, [family for family, *_ in tables])[["k given", "k chosen"]]
    means = scores.groupby(level=0).mean()
    print(pd.concat([means, means.mean().to_frame("mean").T]).round(3).to_string())


if __name__ == "__main__":
    main()
