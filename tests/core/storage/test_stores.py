import json
import os
import shutil
from pathlib import Path

import pytest
from support import records, refusal

from retina_cli import RetinaError
from retina_cli.core.settings import Settings
from retina_cli.core.storage.manifests import Kind, Store
from retina_cli.core.storage.stores import write_store

NOTE = Kind("note", "", "settings.json", files=r"a|deep/b", work="a")


class Text(Settings):
    text: str


def write(text, force=False, path="out", then=lambda draft: None):
    def fill(draft):
        (draft.path / "a").write_text(text)
        (draft.path / "deep").mkdir(exist_ok=True)
        (draft.path / "deep/b").write_text(text)
        then(draft)
        return Settings()

    return Store.open(write_store(path, NOTE, Text(text=text), fill, force=force))


def interrupt(draft):
    raise KeyboardInterrupt


def test_repeating_changes_only_the_time():
    write("one")
    for name in ("out", "out/settings.json", "out/a"):
        os.utime(name, (1, 1))
    write("one", force=True, then=interrupt)
    assert Path("out/a").stat().st_mtime == 1
    assert min(Path(name).stat().st_mtime for name in ("out", "out/settings.json")) > 1
    assert [path.name for path in Path().iterdir()] == ["out"]


def test_other_settings_need_force():
    write("one")
    with pytest.raises(RetinaError, match="text was one, is now two"):
        write("two", then=interrupt)
    write("two", force=True)
    assert Path("out/a").read_text() == "two"


def test_a_new_option_with_a_default_is_no_conflict():
    class Later(Text):
        bold: bool = False

    write("one")
    assert write_store("out", NOTE, Later(text="one"), interrupt) == Path("out")
    with pytest.raises(RetinaError, match="bold was False, is now True"):
        write_store("out", NOTE, Later(text="one", bold=True), interrupt)


@pytest.mark.parametrize("place", ["out", "out.partial"])
@pytest.mark.parametrize("name", ["settings.json", "a"])
def test_force_spares_a_folder_of_the_users(place, name):
    Path(place).mkdir()
    Path(place, name).write_text('{"mine": 1}')
    with pytest.raises(RetinaError, match="did not write"):
        write("one", force=True)
    assert Path(place, name).read_text() == '{"mine": 1}'


@pytest.mark.parametrize("finished", [True, False])
@pytest.mark.parametrize("name", ["notes.txt", "notes.partial", "deep/c", ".hidden", "link"])
def test_force_refuses_before_the_work_to_delete_a_users_file(name, finished):
    if finished:
        write("one")
    else:
        with pytest.raises(KeyboardInterrupt):
            write("one", then=interrupt)
    mine = Path("out" if finished else "out.partial", name)
    mine.symlink_to("nowhere") if name == "link" else mine.touch()
    with pytest.raises(RetinaError, match=rf"\({name}\)"):
        write("two", force=True, then=interrupt)
    mine.unlink()
    assert write("two", force=True).settings == {"text": "two"}


def test_a_users_file_in_a_draft_stays_the_users():
    write("one", then=lambda draft: (draft.path / "notes.txt").write_text("mine"))
    with pytest.raises(RetinaError, match=r"notes\.txt"):
        write("two", force=True)
    assert Path("out/notes.txt").read_text() == "mine"


def test_litter_blocks_nothing():
    Path("out").mkdir()
    Path("out/.DS_Store").touch()
    write("one")
    for name in (".DS_Store", "._a", "deep/._b", "Thumbs.db", "._thoughts"):
        Path("out", name).write_text(name)
    assert write("two", force=True).files.keys() == {"a", "deep/b"}
    assert Path("out/._thoughts").read_text() == "._thoughts"


def test_only_a_draft_with_work_in_it_blocks():
    with pytest.raises(KeyboardInterrupt):
        write("one", then=interrupt)
    with pytest.raises(RetinaError, match=r"out\.partial was made with other settings"):
        write("two")
    Path("out.partial/a").unlink()
    assert write("two").settings == {"text": "two"}


def test_a_draft_with_a_torn_manifest_is_begun_again():
    with pytest.raises(KeyboardInterrupt):
        write("one", then=interrupt)
    Path("out.partial/settings.json").write_bytes(b"")
    assert write("one").complete


def test_a_failed_replacement_keeps_the_old_store():
    write("one")
    with pytest.raises(ZeroDivisionError):
        write("two", force=True, then=lambda draft: 1 / 0)
    assert Store.open("out").settings == {"text": "one"}


def test_a_second_writer_is_refused():
    def intrude(draft):
        with pytest.raises(RetinaError, match="Another command is writing"):
            write("one")
        with pytest.raises(RetinaError, match="unfinished"):
            Store.open("out")

    assert write("one", then=intrude).complete


def test_a_store_never_replaces_its_own_input(trained, recording):
    shutil.copytree(trained("subunit"), "runs/subunit")
    shutil.copytree(recording, "mine")
    for command in ("--from runs/subunit --data mine", "--data mine -o mine"):
        assert "is an input" in refusal(f"train --model subunit --force {command}")
    assert "inside the store" in refusal("train --model ln --data mine -o mine/frames/run")
    assert "folder" in refusal("train --model ln --data mine -o -", code=2)


def test_info_tells_whole_from_damaged():
    write("one")
    assert records("info out --verify")[0]["verified"]
    Path("out/a").write_text("eno")
    assert records("info out")[0]["kind"] == "note"
    assert "a missing or changed" in refusal("info out --verify")
    write("one", force=True)
    assert Path("out/a").read_text() == "one"


def test_a_newer_format_is_refused():
    path = write("one").manifest_path
    document = json.loads(path.read_text())
    document["retina"] |= {"format": 99, "new_key": 1}
    path.write_text(json.dumps(document))
    assert "Upgrade retina" in refusal("info out")


def test_content_survives_copying():
    original = write("one")
    assert Store.open(shutil.copytree("out", "copy")).content == original.content
    assert write("two", path="other").content != original.content
