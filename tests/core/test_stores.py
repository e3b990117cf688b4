import json
import os
import shutil
from pathlib import Path

import pytest
from support import records, refusal

from retina_cli import RetinaError
from retina_cli.core.storage.outputs import output_file
from retina_cli.core.storage.stores import Store, write_store


def write(text, force=False, path="out"):
    return write_store(
        path, "run", {"text": text}, lambda draft: (draft.path / "a").write_text(text), force
    )


def save(text, force=False):
    with output_file(Path("out.txt"), force) as draft:
        draft.write_text(text)


def test_repeating_changes_nothing():
    write("one")
    before = Path("out/a").stat()
    write("one", force=True)
    assert Path("out/a").stat().st_mtime_ns == before.st_mtime_ns
    assert [path.name for path in Path().iterdir()] == ["out"]


def test_other_settings_need_force():
    write("one")
    with pytest.raises(RetinaError, match="text was one, is now two"):
        write("two")
    write("two", force=True)
    assert Path("out/a").read_text() == "two"


@pytest.mark.parametrize("place", ["out", "out.partial"])
def test_force_spares_a_folder_of_the_users(place):
    Path(place).mkdir()
    Path(place, "settings.json").write_text('{"mine": 1}')
    with pytest.raises(RetinaError, match="did not write"):
        write("one", force=True)
    assert Path(place, "settings.json").read_text() == '{"mine": 1}'


def test_force_spares_notes_in_a_store_but_not_litter():
    write("one")
    Path("out/.DS_Store").touch()
    Path("out/notes.txt").touch()
    with pytest.raises(RetinaError, match=r"\(notes.txt\)"):
        write("two", force=True)
    Path("out/notes.txt").unlink()
    assert write("two", force=True).settings == {"text": "two"}


def test_a_failed_replacement_keeps_the_old_store():
    write("one")
    with pytest.raises(ZeroDivisionError):
        write_store("out", "run", {}, lambda draft: 1 / 0, force=True)
    assert Store.open("out").settings == {"text": "one"}


def test_a_second_writer_is_refused():
    def fill(draft):
        with pytest.raises(RetinaError, match="Another command is writing"):
            write("one")
        with pytest.raises(RetinaError, match="unfinished"):
            Store.open("out")

    assert write_store("out", "run", {"text": "one"}, fill).complete
    with output_file(Path("out.txt")), pytest.raises(RetinaError, match="Another command"):
        save("two")


def test_info_tells_whole_from_damaged():
    write("one")
    assert records("info out --verify")[0]["verified"]
    Path("out/a").write_text("eno")
    assert records("info out")[0]["kind"] == "run"
    assert "a missing or changed" in refusal("info out --verify")
    write("one", force=True)
    assert Path("out/a").read_text() == "one"


def test_a_newer_format_is_refused():
    path = write("one").manifest_path
    document = json.loads(path.read_text())
    document["retina"] |= {"format": 99, "new_key": 1}
    path.write_text(json.dumps(document))
    assert "Upgrade retina" in refusal("info out")


def test_identity_survives_copying():
    original = write("one")
    assert Store.open(shutil.copytree("out", "copy")).identity == original.identity
    assert write("two", path="other").identity != original.identity


def test_files_follow_the_same_rules():
    save("one")
    os.utime("out.txt", (1, 1))
    save("one")
    assert Path("out.txt").stat().st_mtime == 1
    with pytest.raises(RetinaError, match="--force"):
        save("two")
    save("two", force=True)
    Path("out.txt").write_text("my own edit")
    with pytest.raises(RetinaError, match="no record of writing"):
        save("three", force=True)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"out.txt": "my own edit"}
