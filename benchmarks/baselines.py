"""Baseline algorithms. Each function fits a model and returns its labelling function."""

import numpy as np


def _fit_mllib(frame, inputs, algorithm, cache):
    from pyspark.ml import Pipeline
    from pyspark.ml.feature import (
        CountVectorizer,
        Imputer,
        OneHotEncoder,
        StandardScaler,
        StringIndexer,
    )
    from pyspark.ml.feature import VectorAssembler as Assembler
    from pyspark.ml.functions import array_to_vector
    from pyspark.sql import functions as F

    texts = [name for name, kind in frame.dtypes if name in inputs and kind == "string"]
    arrays = {name: kind for name, kind in frame.dtypes if name in inputs and "array" in kind}
    numbers = [name for name in inputs if name not in texts and name not in arrays]
    indexes, one_hot_columns = (
        [f"{name}_index" for name in texts],
        [f"{name}_hot" for name in texts],
    )
    sets = [name for name, kind in arrays.items() if kind == "array<string>"]
    stages = [CountVectorizer(inputCol=name, outputCol=f"{name}_v", binary=True) for name in sets]

    def with_vectors(rows):
        return rows.withColumns({f"{n}_v": array_to_vector(n) for n in arrays if n not in sets})

    if frame.limit(100_000).where(F.expr(" OR ".join(f"`{n}` IS NULL" for n in numbers))).head():
        imputed = [f"{name}_filled" for name in numbers]
        stages, numbers = [*stages, Imputer(inputCols=numbers, outputCols=imputed)], imputed
    stages += [
        StringIndexer(inputCols=texts, outputCols=indexes, handleInvalid="keep"),
        OneHotEncoder(inputCols=indexes, outputCols=one_hot_columns),
        Assembler(inputCols=numbers, outputCol="numbers"),
        StandardScaler(inputCol="numbers", outputCol="scaled"),
        Assembler(
            inputCols=["scaled", *one_hot_columns, *(f"{n}_v" for n in arrays)],
            outputCol="features",
        ),
    ]
    encoder = Pipeline(stages=stages).fit(with_vectors(frame))
    features = encoder.transform(with_vectors(frame)).select("features")
    model = algorithm.fit(features.cache() if cache else features)
    features.unpersist()
    return lambda rows: model.transform(encoder.transform(with_vectors(rows))).select(
        *rows.columns, "prediction"
    )


def fit_mllib_kmeans(frame, inputs, k, cache=False):
    from pyspark.ml.clustering import KMeans

    return _fit_mllib(frame, inputs, KMeans(k=k, seed=0), cache)


def fit_mllib_kmeans_cached(frame, inputs, k):
    return fit_mllib_kmeans(frame, inputs, k, cache=True)


def fit_mllib_bisecting(frame, inputs, k):
    from pyspark.ml.clustering import BisectingKMeans

    return _fit_mllib(frame, inputs, BisectingKMeans(k=k, seed=0), cache=True)


def _build_encoder(frame, inputs, categories):
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    numbers = list(frame[inputs].select_dtypes("number"))
    texts = [name for name in inputs if name not in numbers]
    scaler = make_pipeline(SimpleImputer(), StandardScaler())
    # Dense is the faster form for KMeans at these widths.
    parts = (scaler, numbers), (categories, texts)
    return make_column_transformer(*parts, sparse_threshold=0), len(numbers)


def fit_sklearn_kmeans(frame, inputs, k):
    from sklearn.cluster import KMeans
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    encoder, _ = _build_encoder(
        frame, inputs, OneHotEncoder(sparse_output=False, max_categories=256)
    )
    model = make_pipeline(encoder, KMeans(k, n_init=10, random_state=0, copy_x=False)).fit(frame)
    return lambda rows: rows.assign(prediction=model.predict(rows))


def fit_kprototypes(frame, inputs, k):
    from kmodes.fit_kprototypes import KPrototypes
    from sklearn.preprocessing import OrdinalEncoder

    encoder, numbers = _build_encoder(frame, inputs, OrdinalEncoder(encoded_missing_value=-1))
    texts = np.arange(numbers, len(inputs)).tolist()
    model = KPrototypes(k, random_state=0).fit(encoder.fit_transform(frame), categorical=texts)
    return lambda rows: rows.assign(prediction=model.predict(encoder.transform(rows), texts))


ON_SPARK = {
    "mllib_kmeans": fit_mllib_kmeans,
    "mllib_kmeans_cached": fit_mllib_kmeans_cached,
    "mllib_bisecting": fit_mllib_bisecting,
}
ON_PANDAS = {"sklearn_kmeans": fit_sklearn_kmeans, "kprototypes": fit_kprototypes}
