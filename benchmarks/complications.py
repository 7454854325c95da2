"""Mean ARI on generated tables whose segments are hidden by one common data defect.

python -m benchmarks.complications [--seeds 4] [--first-seed 0] [--rows 2000]
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from mixclust_spark import MixClust


def to_level_names(codes):
    return np.char.add("v", np.asarray(codes).astype(str)).astype(object)


def generate_segments(random, rows, k):
    """Generate two normal, two log-normal, one count and two categorical columns by segment."""
    truth = random.choice(k, rows, p=random.dirichlet(np.full(k, 10.0)))

    def draw_normal():
        return 1.8 * random.permutation(k)[truth] + random.normal(size=rows)

    def draw_category(levels):
        modes = random.integers(levels, size=k)[truth]
        return to_level_names(
            np.where(random.random(rows) < 0.6, modes, random.integers(levels, size=rows))
        )

    columns = {"tenure": 40 + 3 * draw_normal(), "score": draw_normal()}
    columns |= {name: np.exp(3 + 0.4 * draw_normal()).round(2) for name in ("spend", "basket")}
    columns["visits"] = random.poisson(2.0 * 1.7 ** random.permutation(k)[truth])
    return pd.DataFrame(columns | {"plan": draw_category(4), "channel": draw_category(6)}), truth


def add_noise(frame, random):
    rows = len(frame)
    return frame.assign(
        n1=random.random(rows),
        n2=random.lognormal(size=rows),
        n3=to_level_names(random.integers(9, size=rows)),
    )


def add_redundant_columns(frame, random):
    age, town = random.integers(18, 80, len(frame)), random.integers(20, size=len(frame))
    return frame.assign(
        age=age,
        born=2027 - age,
        band=to_level_names(age // 15),
        town=to_level_names(town),
        region=to_level_names(town // 4),
    )


def add_noisy_copy(frame, random):
    billing = random.integers(5, size=len(frame))
    shipping = np.where(
        random.random(len(frame)) < 0.1, random.integers(5, size=len(frame)), billing
    )
    return frame.assign(billing=to_level_names(billing), shipping=to_level_names(shipping))


def add_one_hot(frame, random):
    return pd.get_dummies(
        frame.assign(shop=to_level_names(random.integers(4, size=len(frame)))), dtype=int
    )


def add_total(frame, random):
    parts = random.lognormal(3, 0.6, (3, len(frame))).round(2)
    return frame.assign(day=parts[0], evening=parts[1], night=parts[2], minutes=parts.sum(axis=0))


def add_latent_factor(frame, random):
    factor = random.normal(size=len(frame))
    return frame.assign(**{f"t{index}": random.normal(factor, 0.3) for index in range(4)})


def add_shared_factor(frame, random):
    size = random.normal(size=len(frame))
    return frame.assign(
        tenure=frame["tenure"] + 5 * size,
        score=frame["score"] + 1.5 * size,
        spend=frame["spend"] * np.exp(0.6 * size),
        basket=frame["basket"] * np.exp(0.6 * size),
    )


def add_conditional_columns(frame, random):
    """Add columns with structural missingness that is independent of the segment."""
    applies, rows = random.random(len(frame)) < 0.4, len(frame)
    return frame.assign(
        loan=np.where(applies, random.lognormal(9, 0.5, rows).round(), 0),
        rate=np.where(applies, random.normal(4, 1, rows), np.nan),
        lender=np.where(applies, to_level_names(random.integers(3, size=rows)), "none"),
    )


def add_missing_values(frame, random):
    return frame.mask(random.random(frame.shape) < 0.15)


def add_sentinels(frame, random):
    draws = random.random((3, len(frame)))
    return frame.assign(
        tenure=frame["tenure"].mask(draws[0] < 0.03, 999),
        visits=frame["visits"].mask(draws[1] < 0.05, -1),
        score=frame["score"].mask(draws[2] < 0.004, frame["score"] * 1000),
    )


def add_combination(frame, random):
    for complicate in (
        add_noise,
        add_redundant_columns,
        add_latent_factor,
        add_conditional_columns,
        add_sentinels,
    ):
        frame = complicate(frame, random)
    return frame


COMPLICATIONS = {
    "none": lambda frame, _: frame,
    "noise": add_noise,
    "said_twice": add_redundant_columns,
    "noisy_copy": add_noisy_copy,
    "one_hot": add_one_hot,
    "total": add_total,
    "trait": add_latent_factor,
    "shared_trait": add_shared_factor,
    "section": add_conditional_columns,
    "holes": add_missing_values,
    "codes": add_sentinels,
    "everything": add_combination,
}


def generate_table(complication, seed, rows=2000, k=4):
    """Return the frame and its true labels. With k=1 it has no cluster structure."""
    random = np.random.default_rng(seed)
    frame, truth = generate_segments(random, rows, k)
    return COMPLICATIONS[complication](frame, random), truth


def score_complication(complication, seed, rows):
    k = 3 + seed % 4
    frame, truth = generate_table(complication, seed, rows, k)
    scores = {}
    for name, requested_k in {"k given": k, "k chosen": None}.items():
        labels = MixClust(k=requested_k).fit(frame).transform(frame)["prediction"]
        scores[name] = adjusted_rand_score(truth, labels)
    verdict = MixClust().fit(generate_table(complication, seed, rows, 1)[0]).verdict
    return {
        "complication": complication,
        **scores,
        "no groups seen": verdict in ("none", "continuum"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--rows", type=int, default=2000)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    runs = pd.DataFrame(
        score_complication(name, s, arguments.rows) for name in COMPLICATIONS for s in seeds
    )
    means = runs.groupby("complication", sort=False).mean()
    print(pd.concat([means, means.mean().to_frame("mean").T]).round(3).to_string())


if __name__ == "__main__":
    main()
