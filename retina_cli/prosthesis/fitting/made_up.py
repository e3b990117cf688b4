"""A made-up patient who draws, with the scatter of real ones."""

from pathlib import Path

import numpy as np
import tomli_w
from PIL import Image
from pydantic import Field
from scipy import ndimage

from retina_cli.core.errors import UsageError, system_failures
from retina_cli.core.settings import Seed, Settings
from retina_cli.core.storage.manifests import Kind
from retina_cli.core.storage.stores import StoreDraft, write_store
from retina_cli.prosthesis.fitting.scatter import USUAL_SCATTER
from retina_cli.prosthesis.patient.description import Patient
from retina_cli.prosthesis.patient.simulator import Simulator

DRAWINGS = Kind(
    name="drawings",
    hint="Make one with `retina gen-drawings`.",
    manifest="settings.json",
    files=r"drawings\.csv|(start|truth)\.toml|[A-F]\d+-\d+\.png",
    work=r"drawings\.csv",
    disposable=True,
)
SCREEN_DEG, SCREEN_PIXELS = (60, 45), (600, 450)
# The start file is a guess: it has the default rho and lambda, and is this far off.
START_SHIFT_UM, START_TURN_DEG = 400, 12
RESOLUTION, MARGIN_DEG = 160, 8
KEYS = ("x_um", "y_um", "rotation_deg", "rho_um", "lambda_um")


class DrawingSettings(Settings):
    electrodes: int = Field(ge=3, le=60)
    repeats: int = Field(ge=1, le=100)
    seed: Seed


@system_failures()
def generate_drawings(
    output: Path | str = Path("data/drawings"),
    electrodes: int = 25,
    repeats: int = 5,
    seed: int = 0,
    *,
    force: bool = False,
) -> Path:
    """Make up an Argus II patient and their drawings, on a screen of 60 by 45 degrees.

    The folder holds `drawings.csv` with its pictures, `truth.toml`, and a guess in `start.toml`.

    Arguments:
        output: The folder to write.
        electrodes: How many are drawn.
        repeats: Drawings of each.
        seed: Chooses the patient and the scatter.
        force: Replace other drawings at `output`.

    Example:
        >>> len(list(generate_drawings("few", electrodes=3, repeats=2).glob("*.png")))
        6
    """
    asked = {"electrodes": electrodes, "repeats": repeats, "seed": seed}
    settings = DrawingSettings.parse(asked, error=UsageError)
    return write_store(
        output, DRAWINGS, settings, lambda draft: _fill(draft, settings), force=force
    )


def _fill(draft: StoreDraft, settings: DrawingSettings) -> Settings:
    random = np.random.default_rng(settings.seed)
    truth, start = made_up_keys(random)
    for name, keys in {"truth": truth, "start": start}.items():
        text = "# A synthetic patient.\n" + tomli_w.dumps(keys)
        (draft.path / f"{name}.toml").write_text(text, encoding="utf-8")
    field = Patient(**truth).layout.field + MARGIN_DEG * np.array([-1, 1, -1, 1])
    simulator = Simulator(Patient(**truth, field_deg=field.tolist()), RESOLUTION)
    rows = ["electrode,file,synthetic"]
    for electrode in np.sort(random.choice(60, settings.electrodes, replace=False)):
        name, percept = simulator.electrodes[electrode], simulator(np.eye(60)[electrode])
        for repeat in range(1, settings.repeats + 1):
            Image.fromarray(~draw(percept, field, random)).save(draft.path / f"{name}-{repeat}.png")
            rows.append(f"{name},{name}-{repeat}.png,yes")
    (draft.path / "drawings.csv").write_text("\n".join(rows) + "\n", encoding="utf-8")
    return Settings()


def made_up_keys(random: np.random.Generator) -> tuple[dict, dict]:
    """A patient within the range of those that were published, and a guess at them."""
    x, y, rotation = random.uniform((-2200, -700, -55), (-1000, 700, -25))
    rho, lam = np.exp(random.uniform(np.log((150, 500)), np.log((450, 1500))))
    shift = START_SHIFT_UM * np.exp(2j * np.pi * random.random())
    guess = x + shift.real, y + shift.imag, rotation + START_TURN_DEG * random.choice((-1, 1))
    truth, start = (
        {"implant": "ArgusII"} | dict(zip(KEYS, map(round, values), strict=False))
        for values in ((x, y, rotation, rho, lam), guess)
    )
    return truth, start


def draw(
    percept: np.ndarray,
    field: np.ndarray,
    random: np.random.Generator,
    gaze_deg: tuple[float, float] = (0, 0),
) -> np.ndarray:
    """The screen's ink for one percept: stretched, turned about its centre, and moved."""
    level, corner = percept.max() / np.exp(0.5), np.array([field[3], field[0]])
    # All of this is in degrees of (y, x), to match rows and columns.
    pixel = np.array([field[2] - field[3], field[1] - field[0]]) / (np.array(percept.shape) - 1)
    inked = corner + np.argwhere(percept > level) * pixel
    centre, axes = inked.mean(axis=0), np.linalg.eigh(np.cov(inked.T))[1]
    x, y, area, elongation, turn = random.normal(0, USUAL_SCATTER)
    stretch = axes @ np.diag(np.exp([(area - elongation) / 2, (area + elongation) / 2])) @ axes.T
    back = np.linalg.inv([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]] @ stretch)
    step = np.array([-1, 1]) * np.divide(SCREEN_DEG, SCREEN_PIXELS)[::-1]
    first = -step * (np.array(SCREEN_PIXELS[::-1]) - 1) / 2
    moved = centre + np.add((y, x), gaze_deg[::-1])
    matrix, offset = (
        back * step / pixel[:, None],
        (back @ (first - moved) + centre - corner) / pixel,
    )
    # Only the box around the ink is sampled, which is a small part of the screen.
    near = np.argwhere(ndimage.binary_dilation(percept > level, np.ones((3, 3))))
    on_screen = (near - offset) @ np.linalg.inv(matrix).T
    screen = np.zeros(SCREEN_PIXELS[::-1], bool)
    low, high = (
        end.astype(int).clip(0, screen.shape)
        for end in (on_screen.min(axis=0), on_screen.max(axis=0) + 1)
    )
    box = screen[low[0] : high[0], low[1] : high[1]]
    box[:] = (
        ndimage.affine_transform(percept, matrix, offset + matrix @ low, box.shape, order=1) > level
    )
    return screen
