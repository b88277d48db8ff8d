"""The speed of `sweep`, and the quality of `suggest_eps`."""

import time
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import median

import numpy as np
from sklearn.metrics import adjusted_rand_score

from bench import workloads
from bench.labelled_sets import LABELLED_GENERATORS, LabelledSet
from bench.markdown import TableRow
from dbscan_gpu import HDBSCAN, dbscan, suggest_eps, sweep

_SWEEP_WORKLOADS = ["cities", "harbour", "town", "geyser", "frame", "office", "shuttle", "letter"]
SWEEP_FACTORS = np.linspace(0.5, 1.5, 100)

# The constants of `suggest_eps` were tuned on lower seeds.
SEEDS = range(1000, 1012)


def run_sweep_study(workload_names: Sequence[str]) -> Iterator[TableRow]:
    """The CPU time, at one thread, of a sweep and a suggestion in units of a fit."""
    for name in workload_names or _SWEEP_WORKLOADS:
        points, eps, min_samples, metric = workloads.load_workload(name)
        settings = {"min_samples": min_samples, "metric": metric, "n_jobs": 1, "device": "cpu"}
        calls = {
            "fit": partial(dbscan, points, eps, **settings),
            "sweep of 100": partial(sweep, points, eps * SWEEP_FACTORS, **settings),
            "suggest_eps": partial(suggest_eps, points, **settings),
        }
        samples: dict[str, list[float]] = {job: [] for job in calls}
        with warnings.catch_warnings(action="ignore"):
            for _ in range(4):
                for job, call in calls.items():
                    start = time.process_time()
                    call()
                    samples[job].append(time.process_time() - start)
        # The first call can compile.
        seconds = {job: median(values[1:]) for job, values in samples.items()}
        fit_seconds = seconds.pop("fit")
        ratios = {f"{job}, in fits": value / fit_seconds for job, value in seconds.items()}
        yield {"workload": name, "fit ms": fit_seconds * 1e3, **ratios}


def run_suggestion_study(generator_names: Sequence[str]) -> Iterator[TableRow]:
    """The mean adjusted Rand index at the suggested eps, and at the best one."""
    all_scores = []
    for name in generator_names or LABELLED_GENERATORS:
        labelled_sets = (LABELLED_GENERATORS[name](np.random.default_rng(seed)) for seed in SEEDS)
        all_scores += (scores := [score_suggestion(data) for data in labelled_sets])
        yield _build_score_row(name, scores)
    yield _build_score_row("all", all_scores)


def score_suggestion(labelled_set: LabelledSet) -> tuple[float, float]:
    """The adjusted Rand index at the suggested eps, and the maximum over 100 values and that."""
    points, expected = labelled_set
    weights = HDBSCAN().fit(points).minimum_spanning_tree_[:, 2]
    weights = weights[weights > 0]
    with warnings.catch_warnings(action="ignore"):
        suggested_eps = suggest_eps(points)
    eps_values = np.r_[
        suggested_eps,
        np.geomspace(weights[0] / 2, weights[-1], 40),
        np.quantile(weights, np.linspace(0, 1, 40)),
        # Just before each of the last merges.
        np.nextafter(weights[-20:], 0),
    ]
    scores = [adjusted_rand_score(expected, dbscan(points, eps)[1]) for eps in eps_values]
    return scores[0], max(scores)


def _build_score_row(name: str, scores: Sequence[tuple[float, float]]) -> TableRow:
    suggested, best = np.mean(scores, axis=0).tolist()
    return {"data": name, "suggested": suggested, "best": best, "ratio": suggested / best}
