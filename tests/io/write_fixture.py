"""Write tests/io/formatN for the current model format: `python -m tests.io.write_fixture`.

The fixture of a released format stands for users' models. It is never written again.
"""

from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from mixclust_spark import MixClust
from mixclust_spark.io.saving.codec import FORMAT_VERSION
from tests.export.edge_cases import fit_edge_case_model, make_edge_case_table

# Together they cover every kind of column and every assigner.
MODELS = ("auto", "free shape", "edited", "shortlists", "groups and ratings", "cooccurrence")


def main():
    directory = Path(__file__).with_name(f"format{FORMAT_VERSION}")
    directory.mkdir()
    pq.write_table(make_edge_case_table(200, 1), file := directory / "expected.parquet")
    expected = pd.read_parquet(file)
    for name in MODELS:
        model, name = fit_edge_case_model(name).copy({"outlierCol": "odd"}), name.replace(" ", "_")
        model.save(directory / name)
        labelled = model.transform(expected)
        expected[name], expected[f"{name}_odd"] = labelled["prediction"], labelled["odd"]
    MixClust(ordinalCols={"size": ["S", "M", "L"]}).save(directory / "estimator")
    expected.to_parquet(file)


if __name__ == "__main__":
    main()
