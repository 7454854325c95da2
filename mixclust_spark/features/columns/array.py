"""Arrays and vectors of one length, with a column for each element."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from mixclust_spark.errors import MixClustError
from mixclust_spark.features.columns.base import (
    ColumnCandidate,
    ColumnFitContext,
    RequestsByField,
    check_constant,
)
from mixclust_spark.features.columns.number import Number
from mixclust_spark.features.fields import ColumnRequest
from mixclust_spark.features.raw import FieldValues, SqlField, format_length_error
from mixclust_spark.features.reasons import Exclusion
from mixclust_spark.features.roles import Role
from mixclust_spark.features.sample import RankedValues, Sample

_MIN_BLOCK_LENGTH = 16  # each element of a shorter vector is a separate feature


@dataclass(frozen=True, kw_only=True)
class ArrayElement(Number):
    saved_as: ClassVar = {**Number.saved_as, "position": "position", "length": "length"}

    reason: str = "an array element"
    position: int
    length: int

    @property
    def name(self) -> str:
        return f"{self.field.name}[{self.position}]"

    def is_in_block(self, role: Role) -> bool:
        return self.length >= _MIN_BLOCK_LENGTH and not role.option

    @classmethod
    def detect_candidates(
        cls, request: ColumnRequest, sample: Sample, unclaimed: RequestsByField
    ) -> list[ColumnCandidate]:
        if (field := request.field).kind != "array":
            return []
        if request.categorical or request.ordered_levels is not None:
            raise MixClustError(f"Column {field.name!r} is an array; it cannot be a category.")
        min_length, length = sample.lengths[field.name]
        if min_length < length and request.named:
            raise MixClustError(
                f"Column {field.name!r} holds arrays of lengths {min_length} to {length}. "
                "Make them equally long, or leave the column out."
            )
        if min_length < length or length == 0:
            exclusion_reason = Exclusion.UNEQUAL_LENGTHS if length else Exclusion.ALL_NULL
            return [
                ColumnCandidate(
                    Number(field=field), RankedValues.from_floats(np.empty(0)), exclusion_reason
                )
            ]
        elements = FieldValues(sample.values).get_elements(field.name, length)
        return [
            ColumnCandidate(
                cls(field=field, position=position, length=length),
                values,
                check_constant(request, values, sample, null_is_value=False),
            )
            for position, values in enumerate(map(RankedValues.from_floats, elements.T))
        ]

    @property
    def sql_operand(self) -> str | None:
        is_vector = "vector" in self.field.type_name  # which SQL cannot read
        return None if is_vector else f"get({super().sql_operand}, {self.position})"

    def fit(self, fitting: ColumnFitContext) -> Self:
        """Skip the search for tails, point masses and codes, which embeddings do not have."""
        is_plain = fitting.scaling == "auto" and self.is_in_block(fitting.role)
        return super().fit(fitting._replace(scaling="standard") if is_plain else fitting)

    def _read_cells(self, values: FieldValues) -> np.ndarray:
        return values.get_elements(self.field.name, self.length)[:, self.position]

    def _build_cell_sql(self, fields: Mapping[str, SqlField]) -> str:
        return f"DOUBLE(get({fields[self.field.name].sql}, {self.position}))"

    def get_sql_validation(self, fields: Mapping[str, SqlField]) -> tuple[str, str]:
        condition = f"array_size({fields[self.field.name].sql}) NOT IN (0, {self.length})"
        return condition, format_length_error(self.field.name, self.length)
