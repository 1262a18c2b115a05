"""Estimates and their intervals, from turns that several processes took in the same rounds."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterable
from statistics import fmean, geometric_mean, median
from typing import NamedTuple

RESAMPLES = 1000
# By side, process and round.
Times = dict[str, list[list[float]]]


class Estimate(NamedTuple):
    """With its 90% interval, if it has one."""

    value: float
    low: float | None = None
    high: float | None = None


def ratio(top: float, bottom: float) -> float:
    """Infinite if there is nothing to compare with, so that it meets no target."""
    return top / bottom if bottom > 0 else math.inf


def without_drift(times: Times) -> Times:
    """Scales each round to the speed of the median round."""
    processes = [process for side in times.values() for process in side]
    levels = [geometric_mean(turns) for turns in zip(*processes, strict=True)]
    factors = [median(levels) / level for level in levels]
    return {
        name: [[t * factor for t, factor in zip(each, factors, strict=True)] for each in side]
        for name, side in times.items()
    }


class Bootstrap:
    """A side's figure is the mean, over its processes, of each one's median round."""

    def __init__(self, times: Times) -> None:
        def figure(processes: Iterable[list[float]], rounds: Iterable[int]) -> float:
            return fmean(median(process[index] for index in rounds) for process in processes)

        rounds = range(len(next(iter(times.values()))[0]))
        self.figures = {name: figure(side, rounds) for name, side in times.items()}
        self.resamples = []
        draw = random.Random(0).choices
        for _ in range(RESAMPLES):
            drawn = draw(rounds, k=len(rounds))
            # Drawing all of a few processes would understate their variance.
            self.resamples.append(
                {
                    name: figure(draw(side, k=max(1, len(side) - 1)), drawn)
                    for name, side in times.items()
                }
            )

    def estimate(self, formula: Callable[[dict[str, float]], float]) -> Estimate:
        values = sorted(map(formula, self.resamples))
        tail = RESAMPLES // 20
        return Estimate(formula(self.figures), values[tail], values[-1 - tail])

    def times_as_long(self, side: str, other: str) -> Estimate:
        return self.estimate(lambda figures: ratio(figures[side], figures[other]))

    def added(self, side: str, base: str) -> Estimate:
        return self.estimate(lambda figures: figures[side] - figures[base])

    def share_of_added(self, side: str, other: str, base: str, less: str = "") -> Estimate:
        return self.estimate(lambda f: ratio(f[side] - f[less or base], f[other] - f[base]))
