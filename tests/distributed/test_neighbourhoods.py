"""Times, one eps for each column, open axes and max_cluster_size on Dask."""

import datetime as dt

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from dbscan_gpu.distributed import fit_predict
from tests.distributed.cases import generate_chunk_sizes
from tests.oracle import run_oracle

pytestmark = pytest.mark.filterwarnings("ignore:Halos copy most")


def generate_lattice(seed, row_count=1500):
    """Points and times on a lattice, so that ties lie on the split planes."""
    rng = np.random.default_rng(seed)
    return rng, rng.integers(0, 14, (row_count, 2)) * 1.0, rng.integers(0, 40, row_count)


@pytest.mark.parametrize("seed", range(8))
def test_labels_match_the_oracle(seed):
    rng, X, steps = generate_lattice(seed)
    settings = {"min_samples": 4, "max_cluster_size": 60, "time_eps": 1001 * (1 + seed // 4)}
    times, eps = 2**62 + 1001 * steps, 1.0
    if seed % 2:
        X, eps = (X - 5) * [3, 0.1], [3.0, 0.1]
    if seed % 4 > 1:
        settings["boxsize"] = [None, 1.4] if seed % 2 else [14, np.inf]
    dask_X, dask_times = (
        da.from_array(array, (generate_chunk_sizes(rng, len(X), 5), *array.shape[1:]))
        for array in (X, times)
    )
    expected = run_oracle(X, eps, times=times, **settings).labels
    assert expected.max() > 3
    actual = fit_predict(dask_X, eps, times=dask_times, n_parts=7, **settings)
    assert_array_equal(actual.compute(scheduler="sync"), expected)


def test_one_location_is_partitioned_by_time():
    times = np.cumsum(np.random.default_rng(0).integers(0, 4, 2000))
    settings = {"min_samples": 4, "times": times, "time_eps": 2}
    actual = fit_predict(da.zeros((2000, 2), chunks=(300, 2)), 1, n_parts=5, **settings)
    assert sum(key[0].startswith("dbscan-fit") for key in actual.dask) == 5
    assert_array_equal(actual.compute(), run_oracle(np.zeros((2000, 2)), 1, **settings).labels)


def test_a_timestamp_column_of_a_data_frame():
    _, X, minutes = generate_lattice(0)
    times = pd.Timestamp("2024-10-27 02:45+02:00") + pd.to_timedelta(minutes, "min")
    frame = pd.DataFrame({"x": X[:, 0], "y": X[:, 1], "t": times.tz_convert("Europe/Paris")})
    frame = dd.from_pandas(frame, 4)
    actual = fit_predict(
        frame[["x", "y"]], 1, times=frame.t, time_eps=dt.timedelta(minutes=2), n_parts=3
    )
    assert_array_equal(actual.compute(), run_oracle(X, 1, times=minutes, time_eps=2).labels)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"times": np.zeros(10)}, "time_eps must be set"),
        ({"time_eps": 1}, "time_eps needs times"),
        ({"times": np.zeros(9), "time_eps": 1}, r"shape \(10,\); got shape \(9,\)"),
        ({"times": da.zeros((10, 1)), "time_eps": 1}, "must be 1-D"),
        ({"times": da.from_array([0] * 7 + [np.nan] * 3, 4), "time_eps": 1}, "first in row 7"),
        ({"times": np.zeros(10, "M8[s]"), "time_eps": 1}, "must be a timedelta"),
        ({"eps": [1, 2, 3]}, "one for each of X's 2 columns"),
    ],
)
def test_invalid_arguments_raise_at_the_call(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit_predict(da.zeros((10, 2), chunks=(4, 2)), **arguments)
