from datetime import UTC, datetime

import pytest

from habitus.schemas.errors import HabitusError
from habitus.service.importers.logs.model import Options
from habitus.service.importers.logs.times import read_times


def times(*texts, **options):
    found = read_times(list(enumerate(texts, 1)), Options(**options), "log")
    return [f"{datetime.fromtimestamp(time / 1e6, UTC):%Y-%m-%d %H:%M:%S}" for time in found]


@pytest.mark.parametrize(
    "text",
    [
        "2024/03/25 14:05:00.000",
        "2024-03-25 15:05:00 +0100",
        "2024-03-25 14:05:00 UTC",
        "2024-3-25 15:05 CET",
        "2024年3月25日 14:05",
        "25.03.2024 14:05",
        "25. 3. 2024 14:05",
        "25-03-2024:14.05",
        "14:05 25/03/24",
        "3/25/2024, 2:05:00 PM",
        "25-Mar-2024 14:05",
        "March 25th, 2024 at 2:05 pm",
        "Mon, 25 Mar 2024 09:05:00 -0500",
        "Mon Mar 25 2024 15:05:00 GMT+0100 (Central European Time)",
        "20240325T140500Z",
        "20240325140500",
        "1711375500",
        "1711375500000",
        "1711375500000000000",
        "45376,58680555556",
    ],
)
def test_one_moment_in_many_spellings(text):
    assert times(text) == ["2024-03-25 14:05:00"]


def test_any_date_of_the_column_settles_day_and_month():
    assert times("01/02/2024", "13/02/2024")[0] == "2024-02-01 00:00:00"
    assert times("01/02/2024", "02/13/2024")[0] == "2024-01-02 00:00:00"


def test_dates_that_cannot_be_told_apart_ask_for_the_option():
    with pytest.raises(HabitusError, match=r"line 2: 01/02/2024 .*--day-first or --month-first"):
        times("01/01/2024", "01/02/2024")
    assert times("01/02/2024", day_first=True) == ["2024-02-01 00:00:00"]
    assert times("01/02/2024", day_first=False) == ["2024-01-02 00:00:00"]


def test_dates_in_both_orders_are_refused():
    with pytest.raises(HabitusError, match=r"line 1 has 13/02/2024.*line 2 has 02/13/2024"):
        times("13/02/2024", "02/13/2024")


def test_a_format_reads_what_nothing_else_can():
    assert times("24/03/25 14h", time_format="%y/%m/%d %Hh") == ["2024-03-25 14:00:00"]


@pytest.mark.parametrize(
    "text", ["14:05", "45:40.3", "25 March", "2024-02-30", "2024-03-25 14:05 XYZ"]
)
def test_a_partial_or_impossible_time_is_not_guessed(text):
    with pytest.raises(HabitusError, match="line 1: cannot read the time"):
        times(text)
