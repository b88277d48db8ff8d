"""Partition planning, and validation of the input."""

import warnings

import dask
import dask.array as da
import numpy as np
import pytest
from dask.task_spec import TaskRef
from numpy.testing import assert_array_equal

from dbscan_gpu import dbscan
from dbscan_gpu.distributed import fit_predict
from dbscan_gpu.distributed.chunk_statistics import compute_chunk_statistics
from dbscan_gpu.distributed.chunk_tasks import LOCAL_RECEIVER, route_points
from dbscan_gpu.distributed.graph import add_fit_tasks
from dbscan_gpu.distributed.plan import build_partition_plan
from dbscan_gpu.distributed.shuffle import GraphBuilder, Sender
from dbscan_gpu.errors import InputError, ParameterError
from dbscan_gpu.parameters import check_settings
from dbscan_gpu_kernels.cpu.routing import FAR, NEAR, PRIVATE, SHARED

SETTINGS = check_settings(0.01, device="cpu")


def plan_partitions(chunks, n_parts, settings=SETTINGS):
    statistics = [
        compute_chunk_statistics(chunk, settings, 2000, seed) for seed, chunk in enumerate(chunks)
    ]
    return build_partition_plan(statistics, settings, n_parts, has_negative_weights=False)


def count_routed_points(chunks, n_parts):
    """Return the number of points that each partition receives, halo included."""
    plan, _ = plan_partitions(chunks, n_parts)
    counts = np.zeros(plan.partition_count, int)
    for chunk_index, chunk in enumerate(chunks):
        buffer = route_points((chunk, None, None, None), plan, chunk_index, SETTINGS)
        for receiver, columns in buffer.columns.items():
            counts[receiver] += 0 if receiver == LOCAL_RECEIVER else len(columns[0])
    return counts


def test_skewed_data_in_uneven_chunks_stays_balanced():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60_000, 3)) * 10 ** rng.uniform(0, 6, (60_000, 1))
    counts = count_routed_points(np.split(X[np.argsort(X[:, 0])], [3000, 6000, 9000]), 7)
    assert len(counts) == 7
    assert counts.max() < 1.3 * len(X) / 7


def test_frequent_duplicates_do_not_unbalance_the_partitions():
    X = np.random.default_rng(1).uniform(0, 100, (50_000, 3))
    X[np.arange(len(X)) % 5 > 0] = 50
    counts = count_routed_points(np.split(X, 5), 8)
    assert len(counts) == 8
    assert counts.max() < 1.4 * 10_000 / 8


def test_a_halo_extends_exactly_two_eps_from_a_split_plane():
    settings = check_settings(0.1)
    X = np.array([[-0.2001], [-0.2], [-0.1001], [-0.1], [0], [0.1], [0.1001], [0.2001]])
    statistics = compute_chunk_statistics(X, settings, len(X), 0)._replace(sample=X[[0, -1]])
    plan, _ = build_partition_plan([statistics], settings, 2, has_negative_weights=False)
    _, rows, roles, *_ = route_points((X, None, None, None), plan, 0, settings).columns[1]
    assert rows.tolist() == [1, 2, 3, 4, 5, 6, 7]
    assert roles.tolist() == [FAR, FAR, NEAR, SHARED, SHARED, PRIVATE, PRIVATE]


def test_tiles_send_only_to_nearby_partitions():
    rng = np.random.default_rng(2)
    tiles = [rng.random((200, 2)) + corner for corner in np.ndindex(8, 8)]
    assert max(map(len, plan_partitions(tiles, 64)[1])) <= 9


def test_the_task_count_of_a_shuffle_is_subquadratic():
    graph, sender_count = GraphBuilder(), 400
    receivers = np.arange(sender_count)
    senders = [Sender(TaskRef(("sender", index)), receivers) for index in range(sender_count)]
    graph.add_shuffle(senders, len(receivers))
    assert sender_count < len(graph.tasks) < sender_count**2 / 8


def test_row_indices_beyond_two_to_the_32_keep_their_order():
    # The middle chunk is empty but declared to be long. Its labels are not computed.
    X = np.random.default_rng(3).uniform(0, 30, (1500, 2))
    settings = check_settings(1, device="cpu")
    chunks = [X[:20], X[:0], X[20:]]
    plan, destinations = plan_partitions(chunks, 4, settings)
    plan = plan._replace(chunk_offsets=np.array([0, 20, 2**32 - 700, 2**32 + 780]))
    graph = GraphBuilder()
    inputs = [(chunk, None, None, None) for chunk in chunks]
    first, _, last = add_fit_tasks(graph, inputs, plan, destinations, settings).labels
    assert_array_equal(
        np.concatenate(dask.get(graph.tasks, [first.key, last.key])), dbscan(X, 1)[1]
    )


def test_row_indices_are_int64_when_int32_would_overflow():
    statistics = compute_chunk_statistics(
        np.random.default_rng(4).uniform(0, 99, (900, 2)), SETTINGS, 900, 0
    )
    plan, _ = build_partition_plan(
        [statistics._replace(row_count=2**30)] * 3, SETTINGS, 8, has_negative_weights=False
    )
    assert plan.chunk_offsets.tolist() == [0, 2**30, 2**31, 3 * 2**30]
    with pytest.raises(InputError, match="one partition would hold about 3,221,225,472 points"):
        build_partition_plan(
            [statistics._replace(row_count=2**30)] * 3, SETTINGS, 1, has_negative_weights=False
        )


def test_large_halos_warn_before_the_fit():
    X = da.from_array(np.random.default_rng(5).random((500, 20)), (100, 20))
    with pytest.warns(
        RuntimeWarning, match=r"4 partitions each point is stored about 4.0 times"
    ) as caught:
        fit_predict(X, 1, n_parts=4)
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        fit_predict(X, 0.001, n_parts=4)


def test_frequent_duplicates_with_negative_weights_warn_of_imbalance():
    X = np.random.default_rng(6).uniform(0, 99, (1000, 2)) * (np.arange(1000) < 400)[:, None]
    statistics = compute_chunk_statistics(X, SETTINGS, 1000, 0)._replace(row_count=10**9)
    with pytest.warns(RuntimeWarning, match="one worker must hold about 60% of the 1,000,000,000"):
        build_partition_plan([statistics], SETTINGS, None, has_negative_weights=True)


ZEROS = da.zeros((9, 2), chunks=4)


def create_invalid_array(value, shape=(9, 2)):
    """Return a Dask array of zeros that has `value` from row 6 on."""
    values = np.zeros(shape)
    values[6:] = value
    return da.from_array(values, 4)


@pytest.mark.parametrize(
    ("X", "arguments", "message"),
    [
        (np.zeros((9, 2)), {}, "X must be a Dask array or data frame.*ndarray"),
        (ZEROS[:, 0], {}, r"X must be 2-D.*\(9,\)"),
        (ZEROS.astype(str), {}, "X must hold real numbers; got text"),
        (create_invalid_array(np.nan), {}, "NaN or infinity, first in row 6"),
        (create_invalid_array(np.inf), {"metric": "cosine"}, "NaN or infinity, first in row 6"),
        (create_invalid_array(91), {"metric": "latlon"}, "got 91.0 in row 6"),
        (ZEROS, {"eps": 0}, "eps must be"),
        (ZEROS, {"n_parts": 0}, "n_parts must be"),
        (ZEROS, {"boxsize": [1, 2, 3]}, "boxsize must be"),
        (ZEROS, {"metric": "precomputed"}, "metric must be one of euclidean.*precomputed"),
        (ZEROS, {"metric": "minkowski", "p": 3}, "metric must be.*p=3"),
        (ZEROS, {"sample_weight": [1, 2]}, r"one value for each row of X, shape \(9,\)"),
        (ZEROS, {"sample_weight": ZEROS}, "sample_weight must be 1-D"),
        (ZEROS, {"sample_weight": ZEROS[:, 0]}, "all weights zero"),
        (
            ZEROS,
            {"sample_weight": create_invalid_array(np.nan, 9)},
            "sample_weight.*first in row 6",
        ),
    ],
)
def test_invalid_input_raises_before_the_labels_are_computed(X, arguments, message):
    with pytest.raises((InputError, ParameterError), match=message):
        fit_predict(X, **arguments)


def create_changing_array(*versions):
    """A Dask array that computes to each of `versions` in turn."""
    iterator = iter(versions)
    chunk = dask.delayed(lambda: next(iterator))()
    return da.from_delayed(chunk, (np.nan, *versions[0].shape[1:]), versions[0].dtype)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (np.zeros((5, 2)), np.zeros((6, 2))),
        (np.zeros((0, 2)), np.zeros((1, 2))),
        (np.eye(2), np.eye(2)[::-1]),
        (np.eye(2), np.eye(2) * 0.999),
        (np.array([[2**70, 0]], object), np.array([[2**70 + 1, 0]], object)),
    ],
)
def test_points_that_change_between_reads_are_an_error(first, second):
    X = da.concatenate([ZEROS, create_changing_array(first, second)])
    labels = fit_predict(X)
    with pytest.raises(InputError, match="X changed between two reads"):
        labels.compute()


def test_weights_that_change_between_reads_are_an_error():
    labels = fit_predict(ZEROS, sample_weight=create_changing_array(np.ones(9), np.full(9, 2.0)))
    with pytest.raises(InputError, match="sample_weight changed between two reads"):
        labels.compute()
