import os

import fsspec
import pytest

from gaitlu.pipeline.errors import SettingsError
from gaitlu.sources import FetchSettings, expand, read_sources

LINK = "https://lab.example/b.mp4?id=1,2"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips/caf\u00e9 #1.mp4").touch()

    def read(text, name="list.txt"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        sources = read_sources([], tmp_path / name).sources
        return [(s.location.removeprefix(f"{tmp_path}/"), s.subject, s.condition, s.view) for s in sources]

    return read


@pytest.mark.parametrize(
    "text",
    [
        "clips/café #1.mp4\n{link}",
        "\ufeffclips/café #1.mp4\r\n{link}\r\n",
        "clips/café #1.mp4\r{link}\r",
        "```text\nclips/café #1.mp4\n{link}\n```\n",
        "# url, then notes\n\n  clips/café #1.mp4\t\n \n{link}  # sunny. 4K\n#{link}\n",
        "\"clips/café #1.mp4\"\n'{link}' # note\n",
        "clips\\cafe\u0301 #1.mp4\n<{link}>\n",
        "My walks\n\nURL\n./clips/../clips/café #1.mp4\n{link}\n",
        'clips/café #1.mp4,,\n,,\n"{link}",,\n',
    ],
)
def test_plain_lists(read, text):
    assert read(text.format(link=LINK)) == [("clips/café #1.mp4", None, None, None), (LINK, None, None, None)]


@pytest.mark.parametrize(
    "text",
    [
        'path,subject,condition,view\nclips/café #1.mp4,007,bag,090\n"{link}",=1+1,,\n',
        "\ufeffSubject ID;View (deg);URL;Condition\r\n007;090;clips/café #1.mp4;bag\r\n;;;\r\n=1+1;;{link}\r\n",
        "sep=\t\nWalks, 2026\t\t\n\nfile\tsubject\tcondition\tview\nclips/café #1.mp4\t007\tbag\t090\n{link}\t=1+1\n",
        ', Link, subject, condition, view, notes\n0, clips/café #1.mp4, 007 , bag, 090, "a\nb"\n1, "{link}", =1+1\n',
        '# path,subject,condition,view\nclips/café #1.mp4,007,bag,090\n# 5" heels,"\n"{link}",=1+1\n',
    ],
)
@pytest.mark.parametrize("name", ["list.csv", "list.txt"])
def test_tables(read, text, name):
    rows = read(text.format(link=LINK), name)
    assert rows == [("clips/café #1.mp4", "007", "bag", "090"), (LINK, "=1+1", None, None)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.mp4,007,bag\n", "line 1 has several columns, but no header"),
        ("https://lab.example/watch?v=1,007,bag\n", "line 1 has several columns, but no header"),
        ("clip,who\na.mp4,007\n", "no header"),
        ("path,subject\na.mp4,1\n,2\n", "line 3 has no link or path"),
        ("path,subject\na,b.mp4,1\n", "line 2 has more cells than the header"),
        ('path,subject\na.mp4,"1\nb.mp4,2\n', "line 2 opens a quote"),
        ("url,path\na.mp4,b.mp4\n", "url and path could each be the video"),
        ("# nothing yet\n", "lists no videos"),
        ("a.mp4\n".encode("utf-16"), "not UTF-8"),
        ("é.mp4\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_ambiguous_list_names_the_cause(read, text, message):
    with pytest.raises(SettingsError, match=message):
        read(text, "list.csv")


def test_folder_named_like_a_heading_is_an_entry(read, tmp_path):
    (tmp_path / "videos").mkdir()
    assert [row[0] for row in read("videos\nclips\n")] == ["videos", "clips"]


def test_misspelt_label_column_is_mentioned(tmp_path):
    (tmp_path / "list.csv").write_text("path,subjet\na.mp4,1\n")
    assert "not used: subjet" in read_sources([], tmp_path / "list.csv").notes[0]


def test_empty_argument_is_not_the_current_folder():
    with pytest.raises(SettingsError, match="empty"):
        read_sources([""])


def expanded(*arguments, videos_list=None):
    return expand(read_sources(arguments, videos_list), FetchSettings(), {})


def test_folder_gives_its_videos_once_with_its_labels(tmp_path):
    (tmp_path / "ann/day 2").mkdir(parents=True)
    for name in ("b.MP4", "day 2/a.mov", "._b.MP4", "notes.txt", os.fsdecode(b"\xff.avi")):
        (tmp_path / "ann" / name).touch()
    (tmp_path / "ann/day 2/up").symlink_to(tmp_path / "ann")
    (tmp_path / "alias.mp4").symlink_to(tmp_path / "ann/b.MP4")
    (tmp_path / "list.csv").write_text("path,subject\nann,007\n")
    listing = expanded(tmp_path / "alias.mp4", videos_list=tmp_path / "list.csv")
    assert [(source.name.removeprefix(f"{tmp_path}/ann/"), source.subject) for source in listing.sources] == [
        ("b.MP4", "007"),
        ("day 2/a.mov", "007"),
        ("\ufffd.avi", "007"),
    ]
    assert "not read: 1 .txt." in listing.notes[0] and listing.notes[1:] == ["Repeated inputs, taken once: 1"]


def test_empty_folder_is_a_failure(tmp_path):
    assert "holds no video files" in expanded(tmp_path).failures[0][1]


def test_conflicting_labels_are_refused(tmp_path):
    (tmp_path / "list.csv").write_text("path,subject\na.mp4,1\n./a.mp4,2\n")
    with pytest.raises(SettingsError, match=r"different labels.*line 2.*line 3"):
        expanded(videos_list=tmp_path / "list.csv")


def test_storage_prefix(tmp_path):
    root = f"memory://{tmp_path}"
    fsspec.filesystem("memory").pipe({f"{root}/{name}": b"x" for name in ("a #1.mp4", "a #2.mp4", "b/c?.mkv", "d")})
    listing = expanded(f"{root}/", f"{root}/d", f"{root}/gone")
    names = ["a #1.mp4", "a #2.mp4", "b/c?.mkv", "d"]
    assert [(source.location, source.name) for source in listing.sources] == [(f"{root}/{name}",) * 2 for name in names]
    assert listing.failures[0][1] == "no such object"


@pytest.mark.parametrize(
    ("text", "videos", "named"),
    [
        ("subject,path\n#1,a.mp4\n#2,b.mp4\n", ["a.mp4", "b.mp4"], None),
        ("rating;path\n#N/A;a.mp4\n#DIV/0!;b.mp4\n", ["a.mp4", "b.mp4"], None),
        ('subject,path\n1,a.mp4\n"#2",b.mp4\n', ["a.mp4", "b.mp4"], None),
        ("path,subject\n#1.mp4,1\n# a remark, no more\n", ["#1.mp4"], None),
        ("subject,path\n1,a.mp4\n#2,b.mp4\n", ["a.mp4"], "line 3"),
        ("subject,path\n#N/A,a.mp4\n2,b.mp4\n", ["b.mp4"], "line 2"),
        ("path,subject\n#N/A,1\na.mp4,2\n# b.mp4,3\n", ["a.mp4"], "lines 2, 4"),
        ("#1.mp4\n#N/A\n#b.mp4\n", ["#1.mp4"], "line 2"),
    ],
)
def test_a_row_that_starts_with_a_hash_is_read_or_named(tmp_path, text, videos, named):
    (tmp_path / "#1.mp4").touch()
    (tmp_path / "list.csv").write_text(text)
    listing = read_sources([], tmp_path / "list.csv")
    assert [source.location for source in listing.sources] == [str(tmp_path / video) for video in videos]
    notes = [note for note in listing.notes if "comments" in note]
    assert f": {named}." in notes[0] if named else not notes
