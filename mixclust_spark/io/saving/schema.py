"""Model format 3. Each keyword is a saved key, and its string is the attribute that it fills.

An attribute can be renamed here without changing what is saved. docs/model-format.md explains each
key. A kind of column and an assigner list their specific keys in their `saved_as`.
"""

from dataclasses import fields

from mixclust_spark.features.columns import KINDS
from mixclust_spark.features.composites import COMPOSITES
from mixclust_spark.features.encode import Imputer
from mixclust_spark.features.fields import Field
from mixclust_spark.features.indicators import Indicator
from mixclust_spark.features.metric import Metric
from mixclust_spark.features.plan import ColumnPlan
from mixclust_spark.features.reasons import Note, NoteKind
from mixclust_spark.features.scaling import Scale
from mixclust_spark.io.saving.serializers import (
    DeduplicatedList,
    EnumMember,
    IntegerKeyedDict,
    ListOf,
    OneOf,
    Record,
    Value,
)
from mixclust_spark.merge.outlier_thresholds import OutlierThresholds
from mixclust_spark.model.alignment import Alignment
from mixclust_spark.model.assigners import ASSIGNERS
from mixclust_spark.model.clustering import Clustering
from mixclust_spark.model.dependences import Dependence
from mixclust_spark.model.event_aggregation import (
    Activity,
    Attribute,
    CategoryMix,
    Contrast,
    EventAggregation,
    Measure,
)
from mixclust_spark.model.fitted import FittedModel
from mixclust_spark.model.histograms import Histograms
from mixclust_spark.model.settings import Settings
from mixclust_spark.summarize.inverted_index import InvertedFileIndex
from mixclust_spark.summarize.summaries import Summaries

# Every param is saved, under its public name, so that a new default changes no old model.
PARAMS = Record(Settings, **{param.name: (param.name, Value(list)) for param in fields(Settings)})

FIELD = Record(Field, path="path", kind="kind", type="type_name", time_zone="zone")
SCALE = Record(
    Scale,
    name="name",
    low="low",
    high="high",
    centre="center",
    spread="spread",
    arcsinh="uses_arcsinh",
    shift="shift",
    factor="factor",
)
NOTE = Record(Note, kind=("kind", EnumMember(NoteKind)), detail="detail")
_COLUMN_SERIALIZERS: dict[str, Value] = {"field": FIELD, "scale": SCALE, "notes": ListOf(NOTE)}
COLUMN = OneOf(
    KINDS,
    _COLUMN_SERIALIZERS,
    field="field",
    reason="reason",
    notes="notes",
    weight="weight",
    emphasis="likelihood_weight",
    restates="redundant_with",
    covariate="is_covariate",
    missing_share="missing_rate",
    unlisted_share="unlisted_rate",
    missing_values="missing_values",
)
COMPOSITE = OneOf(COMPOSITES, {"sources": ListOf(COLUMN)}, sources="sources")
_COLUMN_SERIALIZERS["composite"] = COMPOSITE
INDICATOR = Record(
    Indicator,
    columns="columns",
    values="values",
    replaces_columns="replaces_columns",
    weight="weight",
    emphasis="likelihood_weight",
)
PLAN = Record(
    ColumnPlan,
    columns=("columns", DeduplicatedList(COLUMN, "composite")),
    left_out="excluded",
    imputer=("imputer", Record(Imputer, numbers="numbers", level_costs="level_costs")),
    indicators=("indicators", ListOf(INDICATOR)),
    restated_levels="redundant_levels",
)
DISTANCE = Record(
    Metric,
    name="name",
    number_form="number_form",
    category_form="category_form",
    level_offsets="offsets",
    level_gaps="gaps",
    divisor="divisor",
)
SUMMARIES = Record(
    Summaries,
    weights="weights",
    means="means",
    variances="variances",
    level_shares="level_frequencies",
    row_counts="row_counts",
)
ASSIGNER = OneOf(ASSIGNERS, {}, clusters="clusters")
ASSIGNER.serializers = {"outer": ASSIGNER, "inner": ASSIGNER}
CLUSTERS = Record(
    Clustering,
    ids="ids",
    assigner=("assigner", ASSIGNER),
    names=("names", IntegerKeyedDict()),
    edited=("edited", IntegerKeyedDict()),
    membership="membership",
    choice="selection_reason",
    verdict="verdict",
    k_scores=("k_scores", IntegerKeyedDict()),
    diagnostics="diagnostics",
    mean_corrections="corrections",
)
ALIGNMENT = Record(
    Alignment,
    moved_share="moved_share",
    kept="kept",
    new="new",
    retired="retired",
    splits=("splits", IntegerKeyedDict()),
    merges=("merges", IntegerKeyedDict()),
)
EXTREMES = Record(
    OutlierThresholds,
    arcsinh="uses_arcsinh",
    starts="starts",
    spans="spans",
    excused="conditional_measures",
    allowances="level_tolerances",
    remote_span="distance_span",
)
MEASURE = Record(
    Measure,
    field=("field", FIELD),
    typical_name="typical_name",
    total_name="total_name",
    arcsinh_scale="arcsinh_scale",
    prior_mean="prior_mean",
    prior_count="prior_count",
    decimals="decimals",
    ignores_negatives="ignores_negatives",
    missing_values="missing_values",
)
CONTRAST = Record(
    Contrast, name="name", scores="scores", prior_mean="prior_mean", prior_count="prior_count"
)
MIX = Record(
    CategoryMix,
    field=("field", FIELD),
    source="source",
    levels="levels",
    share_names="share_names",
    contrasts=("contrasts", ListOf(CONTRAST)),
)
EVENTS = Record(
    EventAggregation,
    entity=("entity", FIELD),
    time=("time", FIELD),
    as_of="as_of",
    activities=("activities", ListOf(Record(Activity, name="name", kind="kind"))),
    attributes=("attributes", ListOf(Record(Attribute, name="name", field=("field", FIELD)))),
    measures=("measures", ListOf(MEASURE)),
    mixes=("mixes", ListOf(MIX)),
    day_bitmap_count="day_bitmap_count",
)
DEPENDENCE = Record(
    Dependence,
    target="target",
    predictors="predictors",
    group_keys="group_keys",
    statistics="statistics",
    target_keys="target_keys",
    coefficients="coefficients",
    uses_logs="uses_logs",
    min_scale="min_scale",
    fences="fences",
)
MODEL = Record(
    FittedModel,
    params=("settings", PARAMS),
    plan=("plan", PLAN),
    distance=("metric", DISTANCE),
    summaries=("summaries", SUMMARIES),
    absorption_cost="max_cost",
    shortlists=("shortlists", Record(InvertedFileIndex, cells="cells", listed="candidates")),
    clusters=("clustering", CLUSTERS),
    next_id="next_id",
    alignment=("alignment", ALIGNMENT),
    weights_when_clustered="stored_baseline_weights",
    extremes=("extremes", EXTREMES),
    dependences=("dependences", ListOf(DEPENDENCE)),
    outlier_rate="outlier_rate",
    histograms=("histograms", Record(Histograms, edges="edges", shares="shares")),
    batch_means="batch_means",
    events=("events", EVENTS),
    provenance=("provenance", Value(list)),
)

# A document is an object with one of these keys.
DOCUMENTS = {FittedModel: ("model", MODEL), Settings: ("estimator", PARAMS)}
