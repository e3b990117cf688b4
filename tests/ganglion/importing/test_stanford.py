import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from retina_cli import RetinaError
from retina_cli.ganglion.importing.stanford import download_recording


@pytest.mark.parametrize("source", ["session", "session/naturalscene.h5", "renamed.zip"])
def test_another_session_is_refused(source):
    Path("session").mkdir()
    with h5py.File("session/naturalscene.h5", "w") as file:
        for part in ("train", "test"):
            file[f"{part}/stimulus"] = np.zeros((200, 4, 4), np.uint8)
            file[f"{part}/response/firing_rate_10ms"] = np.ones((9, 200))
    with zipfile.ZipFile("renamed.zip", "w") as archive:
        archive.write("session/naturalscene.h5", "15-11-21b/naturalscene.h5")
    with pytest.raises(RetinaError, match="9 cells, so it is rgc9, not rgc27"):
        download_recording("rgc27", Path("store"), Path(source))
    assert not Path("store").exists()
