"""Random made-up cells whose answers are known. They share no code with the product."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, signal, special

LINKS = {
    "softplus": lambda u: np.logaddexp(0, 3 * u - 1),
    "exponential": lambda u: np.exp(np.minimum(u, 3.5)),
    "saturating": lambda u: special.expit(6 * (u - 0.5)),
    "linear": lambda u: np.maximum(u + 2, 0),
    "threshold": lambda u: np.maximum(u - 1, 0) ** 2,
    "falling back": lambda u: np.exp(-((u - 1.5) ** 2)),
    "both signs": lambda u: u**2,
    "both signs, unequal": lambda u: np.where(u > 0, 1, 0.6) * np.abs(u) ** 1.5,
}


@dataclass
class KnownCell:
    polarity: str
    centre: np.ndarray
    sigma: float
    surround: float
    peak_ms: float
    link: str
    field: np.ndarray
    course: np.ndarray
    rate: np.ndarray
    """Spikes a frame."""


def noise(random, frames, shape):
    return 255 * random.integers(0, 2, (frames, *shape), np.uint8)


def natural(random, frames, shape, rate):
    """Log-normal pictures with a 1/f spectrum, under a gaze that drifts and jumps."""
    side = 512
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(side)] * 2)) + 1 / 128
    world = np.fft.ifft2(np.fft.fft2(random.normal(size=(side, side))) / frequency).real
    world = (90 * np.exp(0.4 * world / world.std())).clip(0, 255).astype(np.uint8)
    steps = random.normal(0, 6 / np.sqrt(rate), (frames, 2))
    jumps = random.random(frames) < 2 / rate
    steps[jumps] = random.uniform(0, side, (jumps.sum(), 2))
    gaze = steps.cumsum(axis=0).round().astype(int) % (side - np.array(shape))
    return np.lib.stride_tricks.sliding_window_view(world, shape)[tuple(gaze.T)]


def known_cell(random, movie, rate, link=None, spikes_a_second=15):
    """A difference of Gaussians, times a lobe and its rebound, through one of `LINKS`."""
    shape, link = np.array(movie.shape[1:]), link or random.choice(list(LINKS))
    centre = random.uniform(0.3, 0.7, 2) * (shape - 1)
    sigma, surround = random.uniform(1, shape.max() / 9), random.choice([0, 0.3, 0.6, 0.9])
    squares = np.square(np.indices(shape) - centre[:, None, None]).sum(axis=0)
    widths = sigma * np.array([1, random.uniform(2.2, 3.2)])
    inner, outer = (np.exp(-squares / (2 * width**2)) for width in widths)
    field = inner - surround * outer * inner.sum() / outer.sum()
    # Each frame's weight is the mean of a smooth curve over the time that it is shown.
    phase = np.arange(0, 0.8, 1 / (8 * rate))[: int(0.8 * rate) * 8] / random.uniform(0.04, 0.16)
    lobe, rebound = ((each * np.exp(1 - each)) ** 6 for each in (phase, phase / 1.9))
    course = (lobe - random.uniform(0.1, 0.45) * rebound).reshape(-1, 8).mean(axis=1)
    if course.max() < -1.5 * course.min():  # A slow movie has merged the lobe with its rebound.
        course = lobe.reshape(-1, 8).mean(axis=1)
    sign, peak = random.choice([-1, 1]), course.argmax()
    seen = (movie.reshape(len(movie), -1) - np.float32(movie.mean())) @ field.astype("f4").ravel()
    drive = signal.lfilter(sign * course, 1, seen)
    rates = LINKS[link](drive / drive.std())
    polarity = "ON-OFF" if link.startswith("both") else "ON" if sign > 0 else "OFF"
    rates *= spikes_a_second / rate / rates.mean()
    peak_ms = 1000 * peak / rate
    return KnownCell(polarity, centre, sigma, surround, peak_ms, link, field, sign * course, rates)


def deaf_cell(random, frames, rate):
    """The counts of a cell that ignores the movie. It may be steady, drift, die away or burst."""
    wander = ndimage.gaussian_filter1d(random.normal(size=frames), random.uniform(0.3, 30) * rate)
    ramp = np.linspace(0, 1, frames)
    shapes = [ramp * 0 + 1, np.exp(wander / wander.std()), 0.1 + ramp, np.exp(-4 * ramp)]
    counts = random.poisson(shapes[random.integers(4)] * random.uniform(0.5, 20) / rate)
    return counts * random.geometric(random.choice([1, 0.3]), frames)
