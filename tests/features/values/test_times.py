from datetime import UTC, datetime

import polars as pl
import pytest

from adloom.features.values.times import instants
from adloom.infra.errors import UsageError

NOON = datetime(2026, 7, 2, 12, tzinfo=UTC)
SECONDS = int(NOON.timestamp())


@pytest.mark.parametrize(
    ("pattern", "texts"),
    [
        (None, ["2026-07-02 12:00:00 UTC", "2026-07-02 12:00:00.000000 UTC", "2026-07-02T12:00:00UTC"]),
        (None, ["2026-07-02 05:00:00.000 America/Los_Angeles", "2026-07-02 14:00 CEST", "2026-07-02 12:00"]),
        (None, ["2026-07-02T14:00+02:00[Europe/Paris]", "2026-07-02T12:00Z[UTC]", "2026-07-02 20:00:00 +0800 CST"]),
        (None, ["2026-07-02 08:30:00 GMT-3:30", "2026-07-02 12:00:00 +0000 UTC", "2026-07-02 17:30:00 +05:30"]),
        (None, ["2026-07-02 12:00:00", "2026-07-02 14:00:00+02", "2026-07-02T12:00Z", "2026-07-02 07:00-0500"]),
        ("%F %T %Z", ["2026-07-02 05:00:00 America/Los_Angeles", "2026-07-02 21:00:00 JST", "2026-07-02 15:00:00 +03"]),
        ("%F %T %Z", ["2026-07-02 15:00:00 UTC+3", "2026-07-02 09:00:00 America/Argentina/Buenos_Aires"]),
        ("%a %b %d %H:%M:%S %Z %Y", ["Thu Jul 02 08:00:00 EDT 2026"]),
        ("%m/%d/%Y %I:%M %p (%Z)", ["07/02/2026 05:00 AM (PDT)"]),
        ("%FT%T%Z", ["2026-07-02T12:00:00Z"]),
        ("%F %T %z %Z", ["2026-07-02 17:30:00 +0530 IST"]),
        ("epoch_s", [str(SECONDS)]),
        ("epoch_ns", [str(SECONDS * 10**9 + 999)]),
    ],
)
def test_a_time_is_read_in_the_zone_that_it_names(pattern, texts):
    assert instants(pattern, pl.Series([*texts, None]))[0].to_list() == [NOON] * len(texts) + [None]


@pytest.mark.parametrize(
    ("pattern", "text"), [("%F %T.%f", "2026-07-02 12:00:00.25"), ("%F %T,%f", "2026-07-02 12:00:00,250")]
)
def test_a_fraction_of_a_second_is_read_as_python_reads_it(pattern, text):
    assert instants(pattern, pl.Series([text]))[0][0] == NOON.replace(microsecond=250_000)


@pytest.mark.parametrize(
    ("pattern", "value"),
    [
        (None, "2026-07-02 12:00:00 CST"),
        (None, "2026-07-02 12:00:00 Mars/Olympus"),
        (None, "2026-07-02 05:00:00 PM"),
        (None, "2026-11-01 01:30:00 America/New_York"),
        ("%F %T %Z", "2026-03-08 02:30:00 America/New_York"),
        ("%F %T %Z", "2026-07-02 12:00:00 IST"),
        ("%d/%m/%Y", "02/07/26"),
        ("epoch_s", SECONDS * 1000),
        ("epoch_ms", SECONDS),
        ("epoch_us", SECONDS * 1000),
    ],
)
def test_a_time_that_is_ambiguous_or_cannot_be_meant_does_not_fit(pattern, value):
    assert instants(pattern, pl.Series([value]))[1].all()


def test_seconds_may_count_from_the_start_of_a_log():
    assert instants("epoch_s", pl.Series([0]))[0][0] == datetime(1970, 1, 1, tzinfo=UTC)


def test_a_pattern_that_can_read_no_time_is_named():
    with pytest.raises(UsageError, match="%I:%M"):
        instants("%F %I:%M", pl.Series(["2026-07-02 01:00"]))
