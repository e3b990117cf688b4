import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, refusal, retina, shell

from retina_cli import RetinaError
from retina_cli.core.errors import Damaged
from retina_cli.core.storage import cache
from retina_cli.core.storage.downloads import download


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("RETINA_CACHE", str(tmp_path / "cache"))


def fetch(key, made):
    return cache.cached("kind", key, lambda: made.append(key) or {"x": np.full(10_000, key)})["x"]


@pytest.mark.parametrize("damage", [lambda b: b[:100], lambda b: b[:999] + b"!" + b[1000:]])
def test_a_damaged_entry_is_made_again(damage):
    made = []
    fetch(7, made), fetch(7, made)
    (entry,) = Path("cache/kind").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert (fetch(7, made) == 7).all() and made == [7, 7]


def test_the_least_recently_used_go_first(monkeypatch):
    monkeypatch.setenv("RETINA_CACHE_GB", "0.0002")
    made = []
    fetch(1, made), fetch(2, made)
    Path("cache/kind/thesis.npz").write_bytes(bytes(300_000))
    for entry in Path("cache/kind").iterdir():
        os.utime(entry, (1, 1))
    for key in (1, 3, 1, 3, 2):
        fetch(key, made)
    assert made == [1, 2, 3, 2] and len(list(Path("cache/kind").iterdir())) == 3
    assert Path("cache/kind/thesis.npz").exists()


def test_keys_follow_the_libraries(monkeypatch):
    before = cache.code_version(["core/simd.py"], ["numba"])
    monkeypatch.setattr(cache, "_library_version", lambda name: "99")
    assert cache.code_version(["core/simd.py"], ["numba"]) != before


def test_kernels_follow_the_code_and_survive_damage():
    """In a copy of the package, whose vector instructions are then changed."""
    shutil.copytree(ROOT / "retina_cli", "retina_cli")
    Path("retina_cli/probe.py").write_text(
        "import numpy as np\nfrom retina_cli.core.simd import compiled, load, store\n"
        "@compiled\ndef square(x):\n    store(x, (0,), load(x, (0,), 16) * load(x, (0,), 16))\n"
        "square(x := np.full(16, 3, 'f4'))\nprint(x[0], len(square.stats.cache_hits))"
    )

    def probe():
        return shell(sys.executable, "-m", "retina_cli.probe").split()

    assert [probe(), probe()] == [["9.0", "0"], ["9.0", "1"]]
    (entry,) = Path("cache/kernels").iterdir()
    entry.write_bytes(entry.read_bytes()[:3000] + bytes(99) + entry.read_bytes()[3099:])
    assert probe() == ["9.0", "0"]
    simd = Path("retina_cli/core/simd.py")
    simd.write_text(simd.read_text().replace('"fmul"', '"fadd"'))
    assert probe() == ["6.0", "0"]


def test_a_cache_that_cannot_be_written_is_named(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("RETINA_CACHE", "file/cache")
    assert "RETINA_CACHE" in refusal("gen-pairs --n 10")
    assert retina("table -o t.md", stdin='{"r": 1}') == "t.md\n"


def test_a_spliced_download_is_fetched_again(server):
    def read(path):
        if len(set(content := path.read_bytes())) > 1:
            raise Damaged("It is mixed.")
        return content

    server.files["a"], server.cut_after = b"1" * 300_000, 200_000
    with pytest.raises(RetinaError, match="resume"):
        download("a", [], read)
    server.files["a"] = b"2" * 300_000
    assert download("a", [], read) == server.files["a"]
    Path("cache/downloads/a").write_bytes(b"rot")
    assert download("a", [], read) == server.files["a"]
    server.files["b"] = b"12"
    with pytest.raises(RetinaError, match="server sends a damaged b"):
        download("b", [], read)
    assert not Path("cache/downloads/b").exists()
