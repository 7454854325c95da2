"""Java's zone ids become names and offsets that Python accepts."""

import pytest

from mixclust_spark.features.time_zones import normalize_zone


@pytest.mark.parametrize(
    ("zone", "expected"),
    [
        ("IST", "Asia/Kolkata"),
        ("EST", "-05:00"),
        ("Z", "UTC"),
        ("GMT+8", "+08:00"),
        ("UTC-0330", "-03:30"),
        ("+5:3", "+05:03"),
        ("+08:00:00", "+08:00"),
        ("SystemV/PST8", "-08:00"),
        ("Etc/GMT+8", "Etc/GMT+8"),
    ],
)
def test_normalize_zone(zone, expected):
    assert normalize_zone(zone) == expected
