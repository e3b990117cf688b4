"""`solver` beside its rivals: speed, error in equal time, and flicker on video."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pulse2percept
import skimage.data
from measure import report, speeds_of
from scipy import sparse

from retina_cli import Patient, Simulator, TrainedEncoder, train
from retina_cli.core.reading.arrays import spans
from retina_cli.core.training.devices import reuse_freed_memory

EXAMPLES = Path(__file__).parent.parent / "examples" / "patients"
CLIP = next(Path(pulse2percept.__file__).parent.rglob("ucsb-pedestrians.mp4"))
PHOTOGRAPHS = ["astronaut", "camera", "chelsea", "coffee", "horse", "motorcycle_left", "rocket"]
# The rival's arrays all cover this many microns.
WIDTH_UM = 4000


def solver_for(patient: Patient, folder: Path, **options: object) -> TrainedEncoder:
    pictures = np.random.default_rng(0).random((4, 8, 8))
    run = train("solver", folder / "run", patient=patient, targets=pictures, force=True, **options)
    return TrainedEncoder(run)


def photographs(encoder: TrainedEncoder) -> np.ndarray:
    from retina_cli.prosthesis.data.framing import read_targets

    folder = Path(skimage.data.__file__).parent
    files = [next(folder.glob(f"{name}.*")) for name in PHOTOGRAPHS]
    return np.concatenate([block.placed for block in read_targets(files, encoder.frame("crop"))])


class Linearised:
    """Konermann et al. (2026): the single-electrode percepts as a sparse matrix, and projected
    descent on the bounded least-squares problem, with an exact line search."""

    def __init__(self, simulator: Simulator) -> None:
        count, parts = len(simulator.electrodes), []
        for rows in spans(count, 256):
            single = np.eye(rows.stop - rows.start, count, rows.start, np.float32)
            percepts = simulator(single).reshape(len(single), -1)
            parts.append(sparse.csr_array(np.where(percepts > 0.01, percepts, 0)))
        self.transposed = sparse.vstack(parts, format="csr")
        self.matrix = self.transposed.T.tocsr()
        self.highest = simulator.patient.limits.amplitude[1]

    def solve(self, target: np.ndarray, seconds: float) -> np.ndarray:
        end = time.perf_counter() + seconds
        stimulus, residual = np.zeros(self.matrix.shape[1], np.float32), target.ravel()
        while time.perf_counter() < end:
            downhill = self.transposed @ residual
            downhill[(stimulus <= 0) & (downhill < 0)] = 0
            downhill[(stimulus >= self.highest) & (downhill > 0)] = 0
            step = downhill @ downhill / (np.square(self.matrix @ downhill).sum() + 1e-30)
            stimulus = (stimulus + step * downhill).clip(0, self.highest)
            residual = target.ravel() - self.matrix @ stimulus
        return stimulus


def speed(folder: Path) -> None:
    for exact in (False, True):
        encoder = solver_for(Patient.load(EXAMPLES / "argus2.toml"), folder, exact=exact)
        many = np.tile(photographs(encoder), (64, 1, 1))
        rates = speeds_of(
            {
                "pictures a second": (lambda: encoder.encode(many), len(many)),  # noqa: B023
                "one picture": (lambda: encoder.encode(many[0]), 1),  # noqa: B023
            }
        )
        case = "solver --exact" if exact else "solver"
        report({"case": f"{case}, pictures a second", "ours": round(rates["pictures a second"])})
        report({"case": f"{case}, ms for one picture", "ours": 1000 / rates["one picture"]})


def flicker(folder: Path) -> None:
    from retina_cli.prosthesis.data.framing import read_targets
    from retina_cli.prosthesis.inference.trained import PLAIN, Feed

    encoder = solver_for(Patient.load(EXAMPLES / "argus2.toml"), folder)
    frames = np.concatenate([block.placed for block in read_targets([CLIP], encoder.frame())])
    for case, follows in {"each frame alone": False, "as video": True}.items():
        start = time.perf_counter()
        stimuli = Feed(encoder, PLAIN)(frames, np.full(len(frames), follows))
        seconds = time.perf_counter() - start
        error = np.square(encoder.simulator.simulator(stimuli) - frames).mean()
        toggles = np.diff(stimuli != 0, axis=0).sum(axis=1).mean()
        measured = {"mse": float(error), "toggles": toggles, "ms": 1000 * seconds / len(frames)}
        report({"case": f"solver, pedestrians, {case}"} | measured)


def against_linearised(folder: Path, side: int, **model: object) -> None:
    pitch = WIDTH_UM / side
    patient = Patient(
        rows=side, cols=side, pitch_um=pitch, rho_um=0.6 * pitch, amplitude=(0, 1), **model
    )
    encoder = solver_for(patient, folder, resolution=max(28, 2 * side), exact=True)
    simulator, targets = encoder.simulator.simulator, photographs(encoder)
    rival = Linearised(simulator)
    encoder.encode(targets[0])
    start = time.perf_counter()
    ours = np.array([encoder.encode(target) for target in targets])
    seconds = (time.perf_counter() - start) / len(targets)
    theirs = np.array([rival.solve(target, seconds) for target in targets])
    # Phosphenes on one axon do not add, so the rival's percepts are dim. A gain helps it.
    seen = simulator(theirs)
    gains = (seen * targets).sum(axis=(1, 2)) / np.square(seen).sum(axis=(1, 2))
    brighter = (gains[:, None] * theirs).clip(0, rival.highest)

    def error(stimuli: np.ndarray) -> float:
        return float(np.square(simulator(stimuli) - targets).mean())

    for peer, found in {"linearised": theirs, "the same, with a gain": brighter}.items():
        case = f"solver --exact, MSE, {patient.model}, {side}x{side}"
        measured = {"ours": error(ours), "theirs": error(found), "ms": 1000 * seconds}
        report({"case": case, "peer": peer} | measured)


def main() -> None:
    reuse_freed_memory()
    with tempfile.TemporaryDirectory() as name:
        speed(Path(name))
        flicker(Path(name))
        for side in (15, 30, 60, 100):
            against_linearised(Path(name), side, lambda_um=500)
            against_linearised(Path(name), side, model="scoreboard")


if __name__ == "__main__":
    main()
