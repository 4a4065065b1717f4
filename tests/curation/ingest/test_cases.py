"""Sources get their cases, titles and labels from tables and from a pattern."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import lemonkit
from commands import error_of, lemon
from lemonkit._io.hashing import content_key
from lemonkit.curation.ingest.cases import assign_cases
from lemonkit.dataset import Catalogue, DatasetWriter, Source, SourceStatus, case_columns, named_cases, read_sources

CLEAN = "path,case,title,procedure\nmon/a.mp4,007,Lap chole,\ntue/a.mp4,P2,,Gastric bypass\n"
EXPECTED = [("007", "Lap chole", None), ("P2", None, ["gastric_bypass"])]
SOURCES = [Source(Path("/archive/mon/a.mp4")), Source(Path("/archive/tue/a.mp4"))]
STUDY = [Source(Path("/study2026/pat11.mp4")), Source(Path("/study2026/pat12.mp4"))]


def case_ids(sources):
    """Return the public id of each video's case."""
    videos = [source.video for source in sources]
    columns = case_columns(named_cases(sources, [], Catalogue()), videos, with_footage=videos)
    return {video: columns[video]["case"] for video in videos}


def apply_table(tmp_path, content, name="table.csv"):
    """Write a table, and return the case, the title and the procedures that it gives each of the two sources."""
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    sources, _ = assign_cases(SOURCES, Catalogue(), tmp_path / name, None)
    return [(source.case, source.title, source.procedures) for source in sources]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").replace("\n", "\r"),
        "Theatre list; March\n\n" + CLEAN.replace("\n", "\n,,,\n"),
        CLEAN.replace("path,case", "File Name, Patient ID ").replace("/", "\\").replace(".mp4", ".MP4"),
        CLEAN.replace("mon/a.mp4", "/archive/mon/a.mp4").replace("tue/a.mp4", "./tue/a") + CLEAN,
    ],
)
def test_tables_are_read_as_people_save_them(tmp_path, content):
    assert apply_table(tmp_path, content) == EXPECTED


def test_json_is_read_as_lemon_writes_it(tmp_path):
    items = [{"youtubeId": "mon/a", "title": "T", "procedureName": ["colectomy", "hartmanns"], "md5": "0"}]
    assert apply_table(tmp_path, json.dumps(items), "labels.json")[0] == (None, "T", ["colectomy", "hartmanns"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("mon/", ""), "line 2: a.mp4 may be /archive/mon/a.mp4 or /archive/tue/a.mp4"),
        (CLEAN + "mon/a.mp4,P3,,\n", "line 4: says other things of mon/a.mp4 than line 2"),
        (CLEAN.replace("case", "csae"), "did you mean 'case'"),
        (CLEAN.replace("Lap chole", "Lap, chole, easy"), "line 2: has more cells"),
        (CLEAN.replace("Lap", '"Lap'), "unexpected end of data"),
        (CLEAN.replace("a.mp4", "b.mp4"), "no row names an input file"),
        (CLEAN.partition("\n")[2], "no header row"),
        ("path,robotic\nmon/a.mp4,perhaps\n", "line 2: robotic must be yes or no"),
        ("path,case\n,P1\n", "gives no path, and no input file has one of its cases"),
        ("path,title\n,Lap chole\n", "line 2: has no path"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(lemonkit.LemonError, match=f"table.csv.*{cause}"):
        apply_table(tmp_path, content)


def test_a_pattern_that_the_common_folder_matches_first_is_refused():
    with pytest.raises(lemonkit.LemonError, match="finds '2026' in /study2026"):
        assign_cases(STUDY, Catalogue(), None, r"\d+")


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (r"pat(\d+)", ["11", "12"]),
        (r"study(\d+)", ["2026", "2026"]),
        (r"pat\d+", ["pat11", "pat12"]),
        (r"study(\d+)/pat(\d+)", ["2026/11", "2026/12"]),
    ],
)
def test_the_case_is_the_patterns_groups_or_else_its_whole_match(pattern, expected):
    sources, _ = assign_cases(STUDY, Catalogue(), None, pattern)
    assert [source.case for source in sources] == expected


def test_every_table_goes_on_counting_and_outranks_a_later_pattern(tmp_path):
    first = tmp_path / "first.csv"
    first.write_text("path,case\nmon/a.mp4,P1\nmon/late.mp4,P1\n")
    second = tmp_path / "second.csv"
    second.write_text("path,case\ntue/a.mp4,P2\n")
    sources = [*SOURCES, Source(Path("/archive/wed/b.mp4"))]
    catalogue = Catalogue()
    for table, pattern in (first, None), (second, "/(mon|tue|wed)/"), (None, "/(m|t|w)"):
        sources, catalogue = assign_cases(sources, catalogue, table, pattern)
        sources = [replace(source, video=str(number)) for number, source in enumerate(sources)]
        (tmp_path / "dataset").mkdir(exist_ok=True)
        DatasetWriter(tmp_path / "dataset").write_sources(sources, catalogue)
        sources, catalogue = read_sources(tmp_path / "dataset")
    sources, _ = assign_cases([*sources, Source(Path("/archive/mon/late.mp4"))], catalogue, None, None)
    assert [source.case for source in sources] == ["P1", "P2", "w", "P1"]


def test_a_row_follows_a_moved_file_but_not_to_another_of_its_name(tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("path,case\nmon/a.mp4,007\n")
    old = Source(Path("/old/mon/a.mp4"), 5, error=SourceStatus.GONE)
    moved, _ = assign_cases([old, Source(Path("/new/mon/a.mp4"), 5)], Catalogue(), table, None)
    assert [source.case for source in moved] == ["007", "007"]
    with pytest.raises(lemonkit.LemonError, match="may be"):
        assign_cases([old, Source(Path("/new/mon/a.mp4"), 6)], Catalogue(), table, None)


def test_a_case_is_the_same_without_the_zeros_that_a_spreadsheet_drops():
    names = ["007", "7", "70", "0", "00", "07a", "7a"]
    sources = [Source(Path(), video=f"v{number}", case=name) for number, name in enumerate(names)]
    assert list(case_ids(sources).values()) == ["v0", "v0", "v2", "v3", "v3", "v5", "v6"]


def test_a_copy_under_two_cases_joins_them():
    rows = [("v3", "P1"), ("v2", "p1 "), ("v2", "P2"), ("v4", "P2"), ("v1", None)]
    sources = [Source(Path(), video=video, case=case) for video, case in rows]
    assert case_ids(sources) == {"v1": "v1", "v2": "v2", "v3": "v2", "v4": "v2"}


@pytest.mark.slow
@pytest.mark.usefixtures("no_models", "no_decoding")
def test_a_table_or_a_pattern_gives_cases_and_labels(videos, copy, tmp_path):
    def rows():
        table = {row["video"]: row for row in lemonkit.open_dataset(copy).videos.to_pylist()}
        return [table[content_key(videos / f"SMITH_{name}.mp4")] for name in ("a", "b", "talk")]

    assert "matches no path" in error_of("curate", videos, "-o", copy, "--case-pattern", r"JONES")
    lemon("curate", videos, "-o", copy, "--case-pattern", r"(SMITH)_[ab]")
    a, b, talk = rows()
    assert a["case"] == b["case"] != talk["case"]

    (tmp_path / "t.csv").write_text("path,case,title,procedure\nSMITH_a,1,Robotic Whipple,\nSMITH_b,2,Whipple,ERCP\n")
    lemon("curate", videos, "-o", copy, "--table", tmp_path / "t.csv")
    (tmp_path / "t.csv").unlink()
    lemon("curate", videos, "-o", copy)
    a, b, _ = rows()
    assert a["case"] != b["case"]
    assert (a["procedures"], a["robotic"], b["procedures"]) == (["pancreaticoduodenectomy"], True, ["ercp"])
