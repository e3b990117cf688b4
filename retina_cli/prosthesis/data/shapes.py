"""Generated targets for users with no pictures: letters, shapes and edges."""

import string

import numpy as np
from PIL import Image, ImageDraw, ImageFont

SIZE = 56
CANVAS = 2 * SIZE
CHARACTERS = string.ascii_uppercase + string.digits


def draw_shapes(count: int, seed: int) -> np.ndarray:
    """(count, SIZE, SIZE) as uint8."""
    random = np.random.default_rng(seed)
    painters = (_letter, _shape, _letter, _edges)
    images = np.empty((count, SIZE, SIZE), np.uint8)
    for index in range(count):
        canvas = Image.new("L", (CANVAS, CANVAS))
        painters[index % len(painters)](ImageDraw.Draw(canvas), random)
        images[index] = np.asarray(canvas.rotate(random.normal(0, 8)).reduce(CANVAS // SIZE))
    return images


def _letter(draw: ImageDraw.ImageDraw, random: np.random.Generator) -> None:
    draw.text(
        tuple(random.normal(0.5, 0.05, 2) * CANVAS),
        CHARACTERS[random.integers(len(CHARACTERS))],
        fill=255,
        font=ImageFont.load_default(int(random.uniform(0.6, 1.1) * CANVAS)),
        anchor="mm",
        stroke_width=int(random.integers(1, 6)),
    )


def _shape(draw: ImageDraw.ImageDraw, random: np.random.Generator) -> None:
    for _ in range(random.integers(1, 4)):
        x, y, radius = (random.uniform([0.2, 0.2, 0.1], [0.8, 0.8, 0.4]) * CANVAS).tolist()
        light, filled = int(random.integers(120, 256)), random.random() < 0.5
        draw.regular_polygon(
            (x, y, radius),
            int(random.choice([3, 4, 4, 40])),
            rotation=random.uniform(0, 360),
            fill=light if filled else None,
            outline=light,
            width=int(random.integers(6, 14)),
        )


def _edges(draw: ImageDraw.ImageDraw, random: np.random.Generator) -> None:
    """Bars of any angle. The widest run off the canvas, and leave one edge in view."""
    for _ in range(random.integers(1, 4)):
        centre = complex(*random.uniform(0, CANVAS, 2))
        reach = 2 * CANVAS * np.exp(1j * random.uniform(0, np.pi))
        ends = [(end.real, end.imag) for end in (centre - reach, centre + reach)]
        width = int(CANVAS * random.choice([0.1, 0.2, 0.4, 0.9]))
        draw.line(ends, fill=int(random.integers(60, 256)), width=width)
