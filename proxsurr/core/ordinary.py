"""The working model of the units with little leverage, which are corrected together."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from proxsurr.core.arrays import Floats, Mask, gram, inner, squared_norms
from proxsurr.core.blocks import Block
from proxsurr.core.bundle import Bundle, Evaluated, distinct
from proxsurr.core.jackknife import FITS_ITSELF
from proxsurr.core.working import Moments

_NONE = np.zeros(0)
_BOUND_FROM = (
    100_000  # With so many rows, the bound leaves a coefficient degrees of freedom enough.
)


class OrdinarySums(NamedTuple):
    """Sums with weights w and leverage h, for the loadings a along an `Ordinary`'s axes.

    `covered` is sum(w a a') over the units that are deleted exactly. Over the others, `shrunk` is
    sum(h w a a'), and `quartics` the same with the leverage along each basis. `squares` is
    sum((w a^2)^2) along each of the bundle's directions in turn.
    """

    covered: Floats = _NONE
    shrunk: Floats = _NONE
    quartics: Floats = _NONE
    squares: Floats = _NONE


class Ordinary:
    """Gathers a bundle's sums, and adds them to the moments of the other units.

    The axes are the directions, if the plans have the same ones and those are few, or else the
    terms themselves.
    """

    def __init__(self, bundle: Bundle, nobs: int) -> None:
        self._bundle, width = bundle, len(bundle.first.terms)
        self._on_terms = len(bundle.directions) > 1 or len(bundle.directions[0]) >= width
        self._bounded, whole = nobs >= _BOUND_FROM, np.eye(width)
        bases = [whole if len(own) == width else own for plan in bundle.plans for own in plan.bases]
        self._bases, places = distinct(bases)
        left = iter(places)
        self._places = [[next(left) for _ in plan.bases] for plan in bundle.plans]

    def sums(
        self, block: Block, evaluated: Evaluated, exact: Mask, shares: Floats | None
    ) -> OrdinarySums:
        """Sum a block. With clusters, `shares` has the leverage of each row's cluster."""
        plan, terms, leverage = self._bundle.first, evaluated.terms, evaluated.leverage
        axes = terms if self._on_terms else evaluated.loadings[0]
        given = 1.0 if block.weights is None else block.weights
        weights, chosen = block.copies * given, np.flatnonzero(exact)
        covered = gram(axes[:, chosen], weights[chosen])
        weights[chosen] = 0
        if shares is not None:
            shrunk = gram(axes, weights * shares)
            squares = np.zeros(sum(map(len, self._bundle.directions)))
            return OrdinarySums(covered, shrunk, np.array([shrunk] * len(self._bases)), squares)
        if plan.divided:
            # A level's rows then count as an arm's do in `arm_means`.
            inverse = 1 / np.where(leverage < 1 - FITS_ITSELF, 1 - leverage, np.inf)
            shrunk, weights = gram(axes, weights * leverage * inverse), weights * inverse**3
        else:
            shrunk = gram(axes, weights * leverage)
        quartics = []
        for basis in self._bases:
            whole = len(basis) == len(terms)
            along = evaluated.of_terms if whole else squared_norms(basis @ terms)
            quartics.append(shrunk if whole and not plan.absorbed else gram(axes, weights * along))
        squares = np.concatenate(list(self._squares(evaluated, weights * given)))
        return OrdinarySums(covered, shrunk, np.array(quartics), squares)

    def _squares(self, evaluated: Evaluated, weights: Floats) -> Iterator[Floats]:
        bundle = self._bundle
        given = zip(bundle.directions, bundle.on_terms, evaluated.loadings, strict=True)
        for directions, on_terms, loadings in given:
            if on_terms and self._bounded:
                yield np.zeros(len(directions))
            else:
                squares = np.square(directions @ loadings if on_terms else loadings)
                yield inner(np.square(squares, out=squares), weights)

    def joined(self, number: int, sums: OrdinarySums, exact: Moments, divided: bool) -> Moments:
        """Add to a plan's `exact` units the others, whose scores are plain unless `divided`."""
        bundle, true = self._bundle, exact.true
        directions = bundle.plans[number].directions
        rotation = directions if self._on_terms else np.eye(len(directions))
        parts = sums.covered, sums.shrunk, sums.quartics[self._places[number]]
        covered, shrunk, quartics = (rotation @ part @ rotation.T for part in parts)
        expected = true - covered + (shrunk if divided else -shrunk) if shrunk.any() else 0
        start = sum(map(len, bundle.directions[: bundle.along[number]]))
        squares = sums.squares[start : start + len(directions)]
        if not squares.any():  # The bound stands in, as it must for clusters.
            squares = np.diag(true) * np.diag(shrunk)
        bounds = [
            bound._replace(quartic=bound.quartic + quartic)
            for bound, quartic in zip(exact.bounds, quartics, strict=True)
        ]
        return Moments(true, expected + exact.expected, squares + exact.squares, bounds)
