import json

import pytest
from PIL import Image
from werkzeug import Response

import lemonkit
from commands import files_of, lemon
from lemonkit.demo.footage import inside
from lemonkit.plugins.filters import Filter
from lemonkit.plugins.labels import Labels, Naming
from servers import serving


def completion(text):
    return Response(json.dumps({"choices": [{"message": {"content": text}}]}))


def test_only_unmatched_titles_are_sent_and_only_once(tmp_path, monkeypatch):
    monkeypatch.setenv("LEMON_LLM_KEY", "sesame")
    (folder := tmp_path / "in").mkdir()
    for number, name in enumerate(["a", "b", "SMITH"]):
        Image.fromarray(inside("fat", number)(0)).save(folder / f"{name}.jpg")
    (tmp_path / "t.csv").write_text("path,title\na,Lap appendectomy\nb,Taking out a kidney\n")
    asked = []

    def answer(request):
        asked.append((request.path, request.headers["Authorization"], request.json["messages"][-1]["content"]))
        return Response(status=503) if len(asked) == 1 else completion("Nephrectomy, Mr Smith.")

    with serving(answer) as url:
        options = ["--filter", "llm", "--set", f"filter.llm.url={url}/v1", "--set", "filter.llm.model=small"]
        for _ in range(2):
            lemon("curate", folder, "-o", tmp_path / "data", "--table", tmp_path / "t.csv", *options)
    assert asked == [("/v1/chat/completions", "Bearer sesame", '"Taking out a kidney"')] * 2
    labels = lemonkit.open_dataset(tmp_path / "data").videos["procedures"].to_pylist()
    assert sorted(labels) == [[], ["appendectomy"], ["nephrectomy"]]
    assert not any(b"sesame" in content for content in files_of(tmp_path / "data").values())


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (Response(status=401), "answered 401"),
        (Response(status=307, headers={"Location": "/elsewhere"}), "answered 307"),
        (Response("<html>"), "not a chat completion"),
    ],
)
def test_a_bad_answer_is_an_error_that_names_the_endpoint(response, cause):
    with serving(lambda _: response) as url, pytest.raises(lemonkit.LemonError, match=f"{url}.*{cause}"):
        Filter.create("llm", {"url": url, "model": "m"}).label(Naming("title", ""), Labels())


def test_there_is_no_default_endpoint():
    with pytest.raises(lemonkit.LemonError, match=r"filter\.llm\.url must be set"):
        lemonkit.load_recipe(filters=["llm"])
