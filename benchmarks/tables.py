"""Generated tables with planted clusters. The class is in `label`."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

LEVELS = (3, 5, 8, 12, 25, 50)
CLUSTER_PROPORTIONS = np.array([0.28, 0.2, 0.16, 0.12, 0.1, 0.07, 0.045, 0.025])


class PlantedClusters:
    """Gaussian numbers and skewed categories in 8 clusters of unequal size."""

    def __init__(
        self, numbers=10, levels=LEVELS, proportions=CLUSTER_PROPORTIONS, separation=1.4, seed=0
    ):
        rng = np.random.default_rng(seed)
        self.proportions = np.asarray(proportions) / np.sum(proportions)
        self.centres = rng.normal(0, separation, (len(proportions), numbers))
        self.scales = 10.0 ** rng.uniform(-1, 3, numbers)
        self.level_probabilities = [
            0.8 * rng.dirichlet(np.full(count, 0.3), len(proportions)) + 0.2 / count
            for count in levels
        ]

    def draw_rows(self, rows, seed=0):
        rng = np.random.default_rng([seed, 1])
        label = rng.choice(len(self.proportions), rows, p=self.proportions)
        numbers = (self.centres[label] + rng.normal(size=(rows, len(self.scales)))) * self.scales
        columns = {f"x{i}": numbers[:, i] for i in range(len(self.scales))}
        for i, probabilities in enumerate(self.level_probabilities):
            codes = np.empty(rows, np.int32)
            for cluster, row in enumerate(probabilities):
                codes[label == cluster] = rng.choice(len(row), (label == cluster).sum(), p=row)
            columns[f"c{i}"] = pa.array([f"v{v}" for v in range(probabilities.shape[1])]).take(
                codes
            )
        return pa.table({**columns, "label": label})

    def predict_bayes_labels(self, frame):
        """Return the Bayes-optimal labels of a pandas frame."""
        numbers = frame[[f"x{i}" for i in range(len(self.scales))]].to_numpy() / self.scales
        score = np.log(self.proportions) + numbers @ self.centres.T - (self.centres**2).sum(1) / 2
        for i, probabilities in enumerate(self.level_probabilities):
            score += np.log(probabilities).T[frame[f"c{i}"].str[1:].astype(int)]
        return score.argmax(axis=1)

    def write_parquet(self, directory, rows, rows_per_file=1_250_000):
        """Write Parquet files into `directory`, unless it exists."""
        if not directory.exists():
            directory.mkdir(parents=True)
            for part, start in enumerate(range(0, rows, rows_per_file)):
                table = self.draw_rows(min(rows_per_file, rows - start), seed=part)
                pq.write_table(table, directory / f"part-{part:04}.parquet")
        return str(directory)


class Repetitive(PlantedClusters):
    """The same, but every row is one of 5,000."""

    def draw_rows(self, rows, seed=0):
        return (
            super().draw_rows(5000).take(np.random.default_rng([seed, 2]).integers(0, 5000, rows))
        )


class ManyValues(PlantedClusters):
    """The same, with two more categories of up to 100,000 values, most of them rare."""

    def draw_rows(self, rows, seed=0):
        table, rng = super().draw_rows(rows, seed), np.random.default_rng([seed, 3])
        for name in ("shop", "street"):
            values = pa.array(rng.zipf(1.2, rows) % 100_000).cast(pa.string())
            table = table.add_column(0, name, pc.binary_join_element_wise(name, values, "-"))
        return table


class LongTailed(PlantedClusters):
    """Five clusters, in amounts with long tails and in longer strings of 2 to 90 values."""

    def __init__(self):
        super().__init__(7, (2, 4, 9, 20, 40, 90), (9, 6, 4, 2, 1), separation=1.5, seed=3)

    def draw_rows(self, rows, seed=0):
        columns = dict(
            zip((table := super().draw_rows(rows, seed)).column_names, table.columns, strict=True)
        )
        for index, unit in enumerate(self.scales):
            columns[f"x{index}"] = np.exp(4 + 0.6 * columns[f"x{index}"].to_numpy() / unit).round(2)
        for index in range(len(self.level_probabilities)):
            columns[f"c{index}"] = pc.binary_join_element_wise("option", columns[f"c{index}"], " ")
        return pa.table(columns)


class Embedded(PlantedClusters):
    """An embedding of 384 numbers, a set of tags, coordinates, a number and a category."""

    def __init__(self):
        super().__init__(1, (6,))

    def draw_rows(self, rows, seed=0):
        table, rng = super().draw_rows(rows, seed), np.random.default_rng([seed, 4])
        label, fixed = table["label"].to_numpy(), np.random.default_rng(4)
        vectors = rng.standard_normal((rows, 384), np.float32)
        vectors += fixed.normal(0, 0.15, (len(CLUSTER_PROPORTIONS), 384)).astype(np.float32)[label]
        starts = np.append(0, np.cumsum(sizes := rng.integers(1, 5, rows)))
        words = (5 * np.repeat(label, sizes) + rng.geometric(0.15, starts[-1])) % 40
        tags = pa.array([f"tag{index}" for index in range(40)]).take(words)
        coordinates = fixed.uniform((-40, -120), (55, 150), (len(CLUSTER_PROPORTIONS), 2))[label]
        coordinates += rng.normal(0, 6, (rows, 2))
        columns = {
            "embedding": pa.FixedSizeListArray.from_arrays(vectors.ravel(), 384),
            "tags": pa.ListArray.from_arrays(starts, tags),
            "lat": coordinates[:, 0].clip(-90, 90),
            "lon": coordinates[:, 1].clip(-180, 180),
        }
        return pa.table(columns | dict(zip(table.column_names, table.columns, strict=True)))

    def write_parquet(self, directory, rows):
        return super().write_parquet(directory, rows, rows_per_file=62_500)


def create_wide_generator(columns):
    categories = columns // 10
    return PlantedClusters(
        columns - categories, (LEVELS * categories)[:categories], separation=0.25
    )


GENERATORS = {
    "planted": PlantedClusters,
    "narrow": lambda: PlantedClusters(3, (6,), separation=5),
    "wide": lambda: create_wide_generator(600),
    "wide-500": lambda: create_wide_generator(500),
    "wide-1000": lambda: create_wide_generator(1000),
    "wide-2000": lambda: create_wide_generator(1999),  # and the class
    "long-tailed": LongTailed,
    "embedded": Embedded,
    "many-values": ManyValues,
    "repetitive": Repetitive,
}


def _generate_categories(label, rng, columns, levels, purity):
    """Generate categories determined by `label` with probability `purity`, else uniform."""
    names = np.array([f"v{level}" for level in range(levels)], object)
    rows = len(label)
    return {
        f"c{index}": names[
            np.where(rng.random(rows) < purity, label + index, rng.integers(0, levels, rows))
            % levels
        ]
        for index in range(columns)
    }


def generate_separated_clusters(proportions, rows, noise=False, seed=0):
    """Generate mixed clusters 14 or more deviations apart; `noise` doubles the columns."""
    rng = np.random.default_rng(seed)
    label = rng.choice(len(proportions), rows, p=np.divide(proportions, sum(proportions)))
    centres = 7.0 * np.column_stack([rng.permutation(len(proportions)) for _ in range(4)])
    columns = {f"x{index}": centres[label, index] + rng.normal(size=rows) for index in range(4)}
    columns |= _generate_categories(label, rng, 3, max(len(proportions), 3), 0.85)
    if noise:
        columns |= {
            f"n{index}": (rng.random, rng.standard_normal)[index % 2](rows) for index in range(4)
        }
        columns |= {f"m{index}": rng.choice(list("abcd")[: 2 + index], rows) for index in range(3)}
    return pd.DataFrame(columns).assign(label=label)


def generate_interlocked_shapes(shape, rows, seed=0):
    """Two rings, moons or spirals, with two categories correlated with the class."""
    rng = np.random.default_rng(seed)
    label, position = rng.integers(0, 2, rows), rng.random(rows)
    side = 1 - 2 * label
    if shape == "rings":
        angle = 2 * np.pi * position
        points = np.cos(angle) + label, np.sin(angle) * (1 - label), np.sin(angle) * label
    elif shape == "moons":
        points = (
            side * np.cos(np.pi * position) + label,
            side * np.sin(np.pi * position) + label / 2,
        )
    else:
        angle = 1 + 10 * np.sqrt(position)
        points = side * angle * np.cos(angle) / 5, side * angle * np.sin(angle) / 5
    columns = {
        f"x{index}": values + rng.normal(0, 0.06, rows) for index, values in enumerate(points)
    }
    return pd.DataFrame(columns | _generate_categories(label, rng, 2, 4, 0.7)).assign(label=label)
