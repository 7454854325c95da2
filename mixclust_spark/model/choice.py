"""The sentences of `model.choice`: how the clusters were selected, and what qualifies them."""

import numpy as np

from mixclust_spark.model.fitted import FittedModel


def describe_choice(fitted: FittedModel) -> str:
    clustering, plan = fitted.clustering, fitted.plan

    def list_columns(diagnostic: str) -> str:
        encoded = np.asarray(clustering.diagnostics.get(diagnostic, ())).tolist()
        columns = (plan.columns[i] for index in encoded for i in plan.get_source_indices(index))
        return ", ".join(dict.fromkeys(repr(column.display_name) for column in columns))

    sentences = [clustering.selection_reason]
    if names := list_columns("adjusted"):
        sentences.append(f"The clusters are adjusted for {names}, and repeat within its values.")
    if fitted.settings.targetCol and (rate := fitted.provenance.get("holdout_rate")):
        sentences.append(
            f"The figures for {fitted.settings.targetCol!r} come from the {rate:.0%} of the rows "
            "that were held out from the fit."
        )
    is_fitted_level = len(clustering.ids) > 1 and not clustering.edited
    if is_fitted_level and (names := list_columns("repeated")):
        sentences.append(
            f"The clusters merely repeat the values of {names}. To look beyond that, use "
            "covariateCols or excludeCols."
        )
    isolated = np.intersect1d(clustering.diagnostics.get("isolated", []), clustering.ids)
    if is_fitted_level and len(isolated) and fitted.verdict == "overlapping":
        ids = ", ".join(map(str, isolated.astype(int)))
        subject = f"Cluster {ids} stands" if len(isolated) == 1 else f"Clusters {ids} stand"
        sentences.append(f"{subject} wholly apart from the others.")
    return " ".join(sentences)
