"""The `retina` program. Ctrl-C is taken in hand before anything slow is imported."""

import atexit
import gc
import os
import signal
import sys
from types import FrameType

INTERRUPTED = 130


def _leave(*_: object) -> None:
    os._exit(INTERRUPTED)


def _interrupt(number: int, frame: FrameType | None) -> None:
    """Unwind, so that drafts are tidied. An import cannot be unwound: libraries turn the exception
    into one of their own, or swallow it. All that we write survives being cut off."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.unraisablehook = sys.excepthook = _leave
    while frame:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            _leave()
        frame = frame.f_back
    raise KeyboardInterrupt


def _skip_last_collection() -> None:
    # Triton, which a CUDA build of torch loads to export, reports as leaked what is not collected.
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
    os.environ.setdefault("MPLBACKEND", "agg")
    # A waiting thread spins for milliseconds by default, and starves its partner on a busy machine.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    # Searching torch's many objects for cycles, on import and at exit, costs 0.4 s a command.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(_skip_last_collection)
    from retina_cli.app import app

    app(prog_name="retina")


if __name__ == "__main__":
    main()
