"""Searching a data set, against a comparison with every frame."""

import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import lemonkit
from commands import error_of, lemon
from lemonkit._io.files import locked
from lemonkit.browsing.search import spread_over_cases
from lemonkit.dataset import search_index
from lemonkit.dataset.search_index import SearchIndex


def video_of(dataset, ending):
    sources = lemonkit.open_dataset(dataset).sources.to_pylist()
    return next(source["video"] for source in sources if source["path"].endswith(ending))


@pytest.mark.parametrize("max_scanned_whole", [1000, 10])
def test_the_index_gives_the_similarities_of_brute_force(patients, monkeypatch, max_scanned_whole):
    monkeypatch.setattr(search_index, "MAX_FRAMES_SCANNED_WHOLE", max_scanned_whole)
    data = lemonkit.open_dataset(patients)
    embeddings = data.embeddings().astype(np.float32)
    for index in SearchIndex.of(data), SearchIndex.of(data):  # built, and then read
        assert index.vectors.nlist == (1 if max_scanned_whole == 1000 else 4)
        rows, similarities = index.nearest(embeddings[7], 1000)
        assert sorted(rows) == data.rows("kept").tolist()
        assert np.allclose(similarities, embeddings[rows] @ embeddings[7], atol=0.003)
        assert (index.video_numbers(rows) == data.video_numbers[rows]).all()


def test_a_moment_and_its_image_find_that_frame_and_the_table_feeds_export(patients, tmp_path):
    video = video_of(patients, "JONES/a.mp4")
    table = tmp_path / "found.csv"
    found = json.loads(lemon("search", patients, "--like", f"{video[:8]}@0:02", "-n", 4, "-o", table, "--json").stdout)
    assert [list(match) for match in found] == [["video", "time", "similarity"]] * 4
    assert found[0]["video"] == video
    assert found[0]["similarity"] > 0.997
    assert len({match["video"] for match in found}) == 4, "no video is long enough to give two"
    assert lemonkit.search(patients, "JONES/a.mp4@2", 4) == lemonkit.search(patients, f"{video}@2,0", 4)

    [export] = lemonkit.export(patients, images=tmp_path / "out", frames=table)
    assert export.frames == 4
    [image] = (tmp_path / "out" / video).iterdir()
    with_border = np.pad(np.asarray(Image.open(image)), [(0, 0), (90, 90), (0, 0)])
    Image.fromarray(with_border).save(tmp_path / "query.png")
    assert lemonkit.search(patients, tmp_path / "query.png", 1)[0].video == video
    assert "JONES/a.mp4" in lemon("search", patients, "--like", f"{video}@1").stdout


@pytest.mark.parametrize("seed", range(20))
def test_matches_are_spread_as_far_as_the_candidates_allow(seed):
    rng = np.random.default_rng(seed)
    videos = np.sort(rng.integers(0, 12, 600)).tolist()  # the best candidates are all of one video
    cases = [str(video // 2) for video in videos]
    times = rng.uniform(0, 300, 600).tolist()
    count = int(rng.integers(1, 60))
    chosen = spread_over_cases(cases, videos, times, count)
    assert chosen[0] == 0
    assert len(set(chosen)) == count
    assert max(Counter(cases[index] for index in chosen).values()) <= -(-count // 5)
    assert all(abs(times[a] - times[b]) >= 5 for a in chosen for b in chosen if a < b and videos[a] == videos[b])
    assert spread_over_cases(["one"] * 9, [0] * 9, list(range(9)), 3) == [0, 1, 5]


def test_a_withdrawal_deletes_the_index_and_a_damaged_one_is_built_again(patients):
    smith, jones = video_of(patients, "SMITH/a.mp4"), video_of(patients, "JONES/a.mp4")
    before = lemonkit.search(patients, f"{smith}@1", 100)
    assert jones in {match.video for match in before}
    (patients / "search-index/vectors.faiss").write_bytes(b"damaged")
    assert lemonkit.search(patients, f"{smith}@1", 100) == before
    lemonkit.withdraw(patients, "JONES")
    assert not list(patients.glob("*search-index*"))
    assert jones not in {match.video for match in lemonkit.search(patients, f"{smith}@1", 100)}


def test_a_data_set_in_use_is_searched_without_storing_the_index_or_importing_torch(patients):
    query = f"{video_of(patients, 'SMITH/a.mp4')}@1"
    code = f"import lemonkit, sys; print(len(lemonkit.search({str(patients)!r}, {query!r})), 'torch' in sys.modules)"
    with locked(patients):
        result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert result.stdout == "20 False\n"
    assert "cannot be stored" in result.stderr
    assert not (patients / "search-index").exists()


def test_bad_queries_are_explained_and_no_file_is_lost(patients, stored_patients, tmp_path):
    video = video_of(patients, "SMITH/a.mp4")
    for query, cause in {
        "polyp.jpg": "no such image",
        f"{video}@soon": "a moment is",
        f"{video[:4]}@1": "has no video",
        f"{video}@500": "the nearest is at 3.8 s",
        "a.mp4@1": "give more of its path",
        stored_patients / "in/SMITH/a.mp4": "name a moment",
    }.items():
        assert cause in error_of("search", patients, "--like", query)
    assert "-n must be" in error_of("search", patients, "--like", f"{video}@1", "-n", 0)
    (tmp_path / "mine.csv").write_text("video,time,similarity,verdict\n")
    assert "not the result" in error_of("search", patients, "--like", f"{video}@1", "-o", tmp_path / "mine.csv")
