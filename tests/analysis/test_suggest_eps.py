import numpy as np
import pytest
from sklearn.datasets import load_digits, make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

from dbscan_gpu import dbscan, read_points, suggest_eps
from dbscan_gpu.errors import InputError

pytestmark = pytest.mark.filterwarnings("error:no eps separates")


def generate_circles(seed, row_count=500):
    return make_circles(row_count, noise=0.05, factor=0.5, random_state=seed)


def generate_moons(seed, row_count=500):
    return make_moons(row_count, noise=0.05, random_state=seed)


def generate_spirals(seed, row_count=1000):
    rng = np.random.default_rng(seed)
    arms = rng.integers(2, size=row_count)
    angles = np.sqrt(rng.uniform(0.05, 1, row_count)) * 3 * np.pi
    curve = angles * np.exp(1j * (angles + np.pi * arms))
    return np.c_[curve.real, curve.imag] + rng.normal(0, 0.15, (row_count, 2)), arms


def score_suggestion(X, expected, min_samples=5, **settings):
    """Return the adjusted Rand index at the suggested eps, over the rows in `expected`."""
    eps = suggest_eps(X, min_samples, **settings)
    labels = dbscan(X, eps, min_samples=min_samples, **settings)[1]
    return adjusted_rand_score(expected, labels[: len(expected)])


@pytest.mark.parametrize("generate_shapes", [generate_circles, generate_moons])
def test_circles_and_moons_are_recovered_on_18_of_20_seeds(generate_shapes):
    assert sum(score_suggestion(*generate_shapes(seed)) >= 0.9 for seed in range(20)) >= 18


def test_three_blobs_are_recovered():
    assert score_suggestion(*make_blobs(500, random_state=8)) >= 0.9


@pytest.mark.parametrize("generate_shapes", [generate_circles, generate_moons, generate_spirals])
@pytest.mark.slow
def test_shapes_are_recovered_under_uniform_noise(generate_shapes):
    scores = []
    for seed in range(10):
        X, expected = generate_shapes(seed)
        noise = np.random.default_rng(seed).uniform(X.min(0), X.max(0), (len(X) // 10, 2))
        scores.append(score_suggestion(np.r_[X, noise], expected))
    assert sum(score >= 0.9 for score in scores) >= 8


@pytest.mark.parametrize(
    ("row_count", "min_samples"), [(1000, 1), (1000, 2), (3000, 50), (30_000, 5)]
)
def test_shapes_are_recovered_at_other_sizes(row_count, min_samples):
    assert score_suggestion(*generate_moons(0, row_count), min_samples) >= 0.95


@pytest.mark.parametrize("metric", ["sqeuclidean", "manhattan", "chebyshev"])
@pytest.mark.slow
def test_shapes_are_recovered_under_other_metrics(metric):
    assert score_suggestion(*generate_moons(0), metric=metric) >= 0.95


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_high_dimensional_blobs_are_recovered(metric):
    assert score_suggestion(*make_blobs(400, 40, centers=6, random_state=0), metric=metric) >= 0.95


def test_shapes_are_recovered_across_the_antimeridian_and_a_periodic_boundary():
    X, expected = generate_moons(0)
    assert (
        score_suggestion((X + np.array([60, 180]) + 180) % 360 - 180, expected, metric="latlon")
        >= 0.95
    )
    assert score_suggestion(X % 5, expected, boxsize=5) >= 0.95


@pytest.mark.parametrize("column_count", [2, 8])
@pytest.mark.parametrize("distribution", ["normal", "uniform"])
def test_unstructured_data_gives_one_cluster_and_a_warning(distribution, column_count):
    X = getattr(np.random.default_rng(0), distribution)(size=(1000, column_count))
    with pytest.warns(UserWarning, match="no eps separates the data.*HDBSCAN"):
        eps = suggest_eps(X)
    assert (dbscan(X, eps)[1] == 0).mean() > 0.9


def test_clusters_of_very_different_densities_give_a_warning():
    blobs, _ = make_blobs(
        400, centers=[[0, 0], [9, 0], [0, 9], [9, 9]], cluster_std=0.3, random_state=0
    )
    X = np.concatenate([(blobs + 20) * 100.0**power for power in range(4)])
    with pytest.warns(UserWarning, match="densities differ.*HDBSCAN"):
        suggest_eps(X)


@pytest.mark.parametrize("spot_count", [1, 6])
def test_hot_spots_are_recovered_when_most_rows_are_noise(spot_count):
    rng = np.random.default_rng(0)
    spots, labels = make_blobs(
        300, centers=rng.uniform(10, 90, (spot_count, 2)), cluster_std=0.4, random_state=0
    )
    X = np.r_[spots, rng.uniform(0, 100, (3000, 2))]
    assert score_suggestion(X, np.r_[labels, np.full(3000, -1)]) >= 0.9


@pytest.mark.parametrize(("perturbation", "copy_count"), [(0, 5), (0.1, 5), (0.1, 2)])
def test_near_duplicates_are_recovered_among_distinct_embeddings(perturbation, copy_count):
    rng = np.random.default_rng(0)
    originals, labels = rng.normal(size=(1000, 40)), np.repeat(np.arange(12), copy_count)
    X = np.r_[rng.normal(originals[labels], perturbation), originals[12:]]
    expected = np.r_[labels, np.full(988, -1)]
    assert score_suggestion(X, expected, copy_count, metric="cosine") == 1


def test_many_small_clusters_are_recovered():
    labels = np.repeat(np.arange(9), 20)
    X = np.c_[labels // 3, labels % 3] * 1.7 + np.random.default_rng(2).random((180, 2))
    assert score_suggestion(X, labels) >= 0.95


@pytest.mark.parametrize("seed", range(3))
def test_close_clusters_stay_separate_when_other_clusters_are_distant(seed):
    ring = np.exp(2j * np.pi * np.arange(7) / 7)
    centres = np.r_[0, 2 * ring, 8 * ring]
    X, expected = make_blobs(
        600, centers=np.c_[centres.real, centres.imag], cluster_std=0.28, random_state=seed
    )
    assert score_suggestion(X, expected) >= 0.85


def test_handwritten_digits_are_separated():
    # The best eps gives 0.62.
    assert score_suggestion(*load_digits(return_X_y=True)) >= 0.55


def test_a_distant_outlier_group_does_not_merge_the_clusters():
    X, expected = generate_moons(0)
    outliers = np.random.default_rng(0).normal(1e4, 0.05, (8, 2))
    assert score_suggestion(np.r_[X, outliers], expected) >= 0.95


@pytest.mark.slow
def test_a_forest_scan_is_not_one_cluster(shared_data):
    X = read_points(shared_data / "clouds" / "geyser.copc.laz").points
    labels = dbscan(X, suggest_eps(X))[1]
    assert np.bincount(labels + 1).max() < len(X) / 2


def test_the_suggestion_is_deterministic_and_proportional_to_the_scale():
    X, _ = generate_moons(0, 3000)
    eps = suggest_eps(X)
    assert suggest_eps(X, n_jobs=1) == eps
    assert suggest_eps(X * 1e-6) == pytest.approx(eps * 1e-6, rel=0.01)
    assert suggest_eps(np.r_[X, [[3e38, 1e300]]]) == pytest.approx(eps, rel=0.3)


def test_groups_of_duplicate_rows_are_separate_clusters():
    groups = np.random.default_rng(0).integers(0, 4, 1000)
    assert score_suggestion(groups[:, None] * 5.0, groups) == 1
    with pytest.warns(UserWarning, match="no eps separates"):
        assert suggest_eps(np.ones((50, 3))) > 0


def test_rounded_coordinates_do_not_fragment_clusters():
    X, expected = make_blobs(3000, centers=[[0, 0], [12, 0], [0, 12]], random_state=0)
    outliers = np.random.default_rng(0).uniform(-4, 16, (60, 2))
    assert score_suggestion(np.r_[X.round(), outliers], expected) >= 0.95


def test_too_few_points_are_rejected():
    with pytest.raises(InputError, match="at least min_samples=5 points; got 4"):
        suggest_eps(np.eye(4))
    with pytest.warns(UserWarning, match="no eps separates"):
        assert dbscan(np.eye(5), suggest_eps(np.eye(5)))[1].tolist() == [0] * 5
    with pytest.warns(UserWarning, match="no eps separates"):
        assert suggest_eps([[7]], 1) > 0
