"""Cases for each question. All are asked in turn of one solved scan with 2% entrywise error."""

from dataclasses import replace
from functools import cache, partial
from operator import methodcaller
from types import SimpleNamespace

import numpy as np
from scipy import special

from benchmarks.feature_solves import PIXELS, of_task, scan_task
from benchmarks.interfaces import Question
from benchmarks.speed_problems import marginals
from benchmarks.speed_reference import errors_of, rms, some_pixels, units

_DRAWS = 64


def _of_functionals(task, rows):
    exact = cache(lambda: (rows @ task.gaussian.mean, task.gaussian.sds(rows.T)))
    return lambda found: errors_of(found.mean, getattr(found, "signal_sd", found.sd), *exact())


def _against(name, exact, scale=None):
    """The error of an answer's field, relative to the exact values or to `scale`."""
    exact = cache(exact)
    return lambda found: {name: rms(getattr(found, name) - exact()) / (scale or rms(exact()))}


def average(rng, task):
    low, high = rng.integers(0, task.grid[0] // 2, 2) + np.array([[0], [task.grid[0] // 2]])
    region, weights = np.s_[low[0] : high[0], low[1] : high[1]], np.zeros(task.grid)
    weights[region] = 1
    words = ["--average", ",".join(f"{one.start}:{one.stop}" for one in region)]
    question = Question(methodcaller("average", region), words, "functionals_")
    return question, _of_functionals(task, weights.reshape(1, -1) / weights.sum())


def functionals(rng, task):
    rows = rng.standard_normal((8, task.A.shape[1]))
    return Question(
        methodcaller("functional", rows), ["--functionals", rows], "functionals_"
    ), _of_functionals(task, rows)


def predictions(rng, task):
    rows = task.A[rng.choice(np.flatnonzero(np.diff(task.A.indptr)), 8)]
    return Question(methodcaller("predict", rows), ["--predict", rows], "predictions_"), _of_functionals(
        task, rows.toarray()
    )


def _pixel(rng, task):
    place = tuple(int(rng.integers(side // 4, 3 * side // 4)) for side in task.grid)
    return place, f"{place[0]},{place[1]}", units(task.A.shape[1], [np.ravel_multi_index(place, task.grid)])


def covariance(rng, task):
    place, text, unit = _pixel(rng, task)
    question = Question(methodcaller("covariance", place), ["--covariance", text], "covariance_")
    return question, _against("values", lambda: task.gaussian.solve(unit)[:, 0])


def point_spread(rng, task):
    place, text, unit = _pixel(rng, task)
    question = Question(methodcaller("point_spread", place), ["--point-spread", text], "point_spread_")
    return question, _against("response", lambda: task.gaussian.solve(task.gaussian.information(unit))[:, 0])


def _at_pixels(task, name, exact):
    pixels = some_pixels(task.A.shape[1], PIXELS)
    check = _against(name, partial(exact, pixels), scale=1)
    return lambda found: check(SimpleNamespace(**{name: getattr(found, name)[pixels]}))


def resolution(rng, task):
    def exact(pixels):
        chosen = units(task.A.shape[1], pixels)
        return 1 - np.sum(task.gaussian.solve(chosen, 1e-3) * (task.precision @ chosen), axis=0)

    return Question(methodcaller("resolution"), ["--resolution"], "resolution_"), _at_pixels(
        task, "diagonal", exact
    )


def exceedance(rng, task):
    threshold = rng.uniform(0.4, 0.8)

    def exact(pixels):
        mean, sd = marginals(task, pixels)
        return special.ndtr((mean - threshold) / sd)

    question = Question(methodcaller("exceedance", threshold), ["--above", threshold], "above_")
    return question, _at_pixels(task, "probability", exact)


def draws(rng, task):
    """In the posterior's own metric, a draw's squared length is the number of unknowns, on average."""

    def check(found):
        offsets = (getattr(found, "values", found) - task.gaussian.mean).T
        return {"spread": abs(np.mean(offsets * task.gaussian.apply(offsets)) ** 0.5 - 1)}

    return Question(methodcaller("sample", _DRAWS), ["--draws", _DRAWS], "draws_"), check


@cache
def _solved(seed, side):
    return scan_task(np.random.default_rng(seed), side, relative_sd=0.02)


def _asked(ask, rng, side):
    # The first word of a generator's entropy is the run's seed, which all questions share.
    task = _solved(rng.bit_generator.seed_seq.entropy[0], side)
    question, check = ask(rng, task)
    return replace(of_task(task), question=question, check=check, entries=None)


FEATURES = {
    f"question: {ask.__name__.replace('_', ' ')}": (partial(_asked, ask), 20, 64)
    for ask in (average, functionals, predictions, covariance, point_spread, resolution, exceedance, draws)
}
