import math
from datetime import UTC, datetime

import pytest

import avgbound_jax as ab
from avgbound_jax._text import date_text, seconds

FOURTH_OF_MARCH = datetime(2024, 3, 4, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "text",
    [
        *("2024-03-04", "2024/3/4", "2024.03.04", "2024-03-04T00:00:00Z", "2024-03-04 02:00+02:00"),
        *("4 March 2024", "Mar 4, 2024", "04-Mar-24", "04MAR2024", "Monday, March 4th, 2024"),
        "Mon, 04 Mar 2024 00:00:00 GMT",
        *("2024-03-04 01:00 UTC+01:00", "2024-03-04 05:30 GMT+5:30", "2024-03-04 1:00 AM utc +1"),
        *(
            "2024-03-03 19:00:00 EST-0500",
            "2024-03-03 7:00 PM (UTC−05:00)",
            "4 Mar 2024 1:00 AM+01",
        ),
        "Mon Mar 04 2024 01:00:00 GMT+0100 (Central European Standard Time)",
        "2024-03-04T01:00:00+01:00[Europe/Paris]",
        *("2024-03-04 01:00 CET", "Mon Mar 04 02:00:00 CEST 2024", "3 Mar 2024 7:00 PM EST"),
        *("2024-03-04 00:00 UTC", "4 Mar 2024 00:00Z", "2024-03-04 00:00 BST+0000"),
    ],
)
def test_a_plain_spelling_means_one_day_in_either_order(text):
    assert seconds(text, True) == seconds(text, False) == FOURTH_OF_MARCH


@pytest.mark.parametrize(
    "form", ["0{}/0{}/2024", "{}/{}/24", "{}.{}.2024", "0{}.0{}.24", "{}-{}-2024 12:00 AM"]
)
def test_the_order_decides_between_day_and_month(form):
    assert seconds(form.format(4, 3), True) == seconds(form.format(3, 4), False) == FOURTH_OF_MARCH


def test_an_impossible_order_is_never_swapped():
    assert date_text(seconds("13/01/2024", True)) == "2024-01-13"
    assert math.isnan(seconds("13/01/2024", False))
    assert math.isnan(seconds("01/13/2024", True))
    assert math.isnan(seconds("2024-13-01", True))


@pytest.mark.parametrize(
    "text",
    [
        *("20240304", "2024.03", "March", "March 4", "Marketing 2024", "12:30:15", "10-20"),
        *("1.2.10", "10.11.12.13", "2023-24", "31/02/2024", "1000-2000", "2024-03-04 10:00 +99:00"),
    ],
)
def test_other_text_is_no_date(text):
    assert math.isnan(seconds(text, True))
    assert math.isnan(seconds(text, False))


@pytest.mark.parametrize(
    ("text", "iso"),
    [
        ("March 2024", "2024-03-01"),
        ("2024-03", "2024-03-01"),
        ("03/2024", "2024-03-01"),
        ("04/03/68", "2068-03-04"),
        ("04/03/69", "1969-03-04"),
        ("4/3/2024 1:05 PM", "2024-03-04 13:05:00"),
    ],
)
def test_months_short_years_and_times(text, iso):
    assert date_text(seconds(text, True)) == iso


@pytest.mark.parametrize("time", ["2024-03-04 10:00 IST", "25/03/2024 10:00 CST"])
def test_a_zone_whose_offset_is_not_certain_is_refused(tmp_path, time):
    (tmp_path / "times.csv").write_text(f"time,label\n{time},a\n{time},b\n")
    with pytest.raises(ValueError, match=r"line 2: .* names a time zone .* write its offset"):
        ab.load_table(tmp_path / "times.csv")
