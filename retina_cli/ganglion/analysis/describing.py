"""From cells' filters to the words and numbers that describe them."""

from functools import cache

import numpy as np
from scipy import ndimage

from retina_cli.core.simd import NARROW, side_by_side
from retina_cli.ganglion.analysis.fields import DRIVES, ReceptiveField
from retina_cli.ganglion.analysis.polarity import first_lobe, polarity_of
from retina_cli.ganglion.analysis.surrounds import centre_and_surround
from retina_cli.ganglion.filters.averages import Correlations, lagged
from retina_cli.ganglion.filters.cells import LinearCell
from retina_cli.ganglion.filters.excerpts import Excerpt
from retina_cli.ganglion.filters.links import Link, standardised
from retina_cli.ganglion.filters.outlines import fit_outline
from retina_cli.ganglion.filters.places import Place
from retina_cli.ganglion.kernels.triggered import filtered_rows

# A colour is opposed if its weight has the other sign, and is at least this share of the strongest.
OPPONENT_SHARE = 0.2
# An ON-OFF cell pools subunits if it answers contrast over this many times its filter's size.
POOLED_SIZE = 1.25


def describe(
    cells: list[LinearCell], sample: Excerpt, lags_ms: np.ndarray
) -> list[ReceptiveField | None]:
    """`sample` has these cells' training responses. None is for a cell that has no polarity."""
    if not cells:
        return []
    checks = sample.checks
    sample = sample.without_decay(np.array([cell.decay for cell in cells])).by_check()
    filters = [cell.filter.by_check(checks) for cell in cells]
    separated = [each.separated() for each in filters]
    traces = sample.project(np.stack([image[..., None] * tint for image, _, tint in separated]))
    # That takes a pass over the movie, and only ON-OFF cells ask.
    is_white = cache(lambda: Correlations.of(sample).is_white)

    def field(at: int) -> ReceptiveField | None:
        own, (image, linear, tint) = filters[at], separated[at]
        rows = np.flatnonzero(~np.isnan(sample.responses[at]))
        windows, responses = lagged(traces[at], len(linear), rows), sample.responses[at, rows]
        polarity, course = polarity_of(windows, responses, linear)
        if polarity is None:
            return None
        link = cells[at].link
        if course is not linear:
            link = Link.fit(standardised(windows @ course)[0], responses)
        outline = fit_outline(image, own.place)
        centre, surround = centre_and_surround(own, outline)
        if len(own.maps) > 1 or len(tint) > 1:
            share = float(np.linalg.norm(surround) / np.linalg.norm(centre))
            outline = outline._replace(surround=share)
        if polarity == "ON-OFF" and is_white():
            pooled = _contrast_map(sample.of_cells([at]), course, tint, outline.place)
            wider = fit_outline(pooled, outline.place._replace(size=2 * outline.place.size), False)
            if wider.place.size > POOLED_SIZE * outline.place.size:
                image, outline = pooled, wider
        colours, overall = _colour_weights(centre, surround, linear)
        # A side of the frame that is all one check says nothing of the field, and is left out.
        image = checks.repeated(image)[*(slice(None if side > 1 else 1) for side in checks.shape)]
        return ReceptiveField(
            polarity=polarity,
            map=(image / image.max()).astype(np.float32),
            time_course=course.astype(np.float32),
            colours=colours.astype(np.float32),
            centre=np.array(checks.in_pixels(outline.place)[:2]) * np.greater(checks.shape, 1),
            covariance=outline.covariance * np.outer(checks.steps, checks.steps),
            surround=float(outline.surround) if image.size > 1 else None,
            peak_ms=float(lags_ms[first_lobe(course)[1]]),
            nonlinearity=link(DRIVES),
            opponent=bool(min(colours.min(), overall.min()) <= -OPPONENT_SHARE),
        )

    return list(side_by_side(field, range(len(cells))))


def _colour_weights(
    centre: np.ndarray, surround: np.ndarray, course: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's in the centre, and with the surround. A channel may have its own latency."""
    sign, strongest = first_lobe(course)[0], np.linalg.norm(centre, axis=0).max()

    def weights(courses: np.ndarray) -> np.ndarray:
        return np.array([sign * first_lobe(each)[0] * np.linalg.norm(each) for each in courses.T])

    own = weights(centre) / strongest
    main = own[np.abs(own).argmax()]
    # The strongest channel's own surround is no opponency, however strong it is.
    overall = (own + weights(surround) / strongest)[own != main] * main
    return own * main, np.append(overall, 1)


def _contrast_map(
    cell: Excerpt, course: np.ndarray, tint: np.ndarray, subunit: Place
) -> np.ndarray:
    """(H, W): how the responses go with the squared output of a filter like `subunit`, by place.

    It is as wide as that filter for a cell that has only one, and else as wide as their pool.
    """
    total = np.zeros(cell.frame_shape[:2])
    responses = np.nan_to_num(cell.responses[0] - np.nanmean(cell.responses))
    for frames, span in zip(cell.frames(), cell.spans, strict=True):
        grey = np.subtract(frames, frames.mean(), dtype=np.float32) @ tint.astype(np.float32)
        pixels, rows = grey.reshape(len(grey), -1), np.arange(len(course) - 1, len(grey))
        padded = np.pad(pixels, ((0, 0), (0, -total.size % NARROW)))
        filtered = filtered_rows(padded, course, rows)[:, : total.size].reshape(-1, *total.shape)
        blurred = ndimage.gaussian_filter(filtered, subunit.size, mode="constant", axes=(1, 2))
        energy = np.square(blurred)
        total += np.tensordot(responses[span][rows], energy - energy.mean(axis=0), 1)
    return total
