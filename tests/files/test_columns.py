"""Columns of DataFrames, read as a file's are."""

import datetime

import numpy as np
import pytest

from avgbound_jax.tables.columns import CellError, column_of, columns_of
from avgbound_jax.tables.features import Feature, describe, read_new_frame

pd = pytest.importorskip("pandas")


@pytest.mark.parametrize(("library", "convert"), [("polars", "from_pandas"), ("pyarrow", "table")])
def test_polars_and_arrow_keep_names_and_types(library, convert):
    days = pd.to_datetime([datetime.date(1970, 1, 2), None, datetime.date(1970, 1, 3)])
    frame = pd.DataFrame({"n": [1.5, None, 3], "zone": pd.Categorical(list("121")), "day": days})
    table = getattr(pytest.importorskip(library), convert)(frame)
    columns = columns_of(table)
    features = [describe(column, slice(None), None) for column in columns]
    assert {f.name: f.kind for f in features} == {"n": "number", "zone": "category", "day": "date"}
    rows = read_new_frame(features, columns, raw=table)[0].take(np.array([2, 1]))
    np.testing.assert_array_equal([rows["n"], rows["day"]], [[3, np.nan], [2 * 86_400, np.nan]])
    assert rows["zone"].tolist() == ["1", "2"]
    assert columns_of(rows.raw)[0].gaps().tolist() == [False, True]


def test_no_cell_is_read_by_another():
    assert column_of("x", np.array([True, 1], object)).as_categories().tolist() == ["True", "1"]
    long = pd.Series(pd.Categorical.from_codes([0, -1], [2**60 + 1]))
    assert column_of("x", long).as_categories().tolist() == [str(2**60 + 1), ""]
    dates = column_of("x", ["02/01/1970", "01/13/1970", "01/14/1970"])
    with pytest.raises(CellError, match=r"'01/13/1970' .* with the day first"):
        read_new_frame([Feature("x", "date", day_first=True)], [dates])


def test_a_feature_keeps_no_outlier_and_no_rare_name():
    assert describe(column_of("x", [-99, *range(8), 99]), slice(None), None).span == (1, 6)
    names = column_of("x", ["nobody"] * 3 + ["Ada", "Bo", "Bo", "Cy", "Di"])
    assert describe(names, slice(None), None).categories == ("nobody",)
