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


def completion(text, finish_reason="stop"):
    return Response(json.dumps({"choices": [{"message": {"content": text}, "finish_reason": finish_reason}]}))


def procedures(url, **options):
    llm = Filter.create("llm", {"url": url, "model": "m", **options})
    return llm.label(Naming("title", ""), Labels()).procedures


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
    assert "smith" not in str(lemonkit.open_dataset(tmp_path / "data").videos.to_pylist()).lower()


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (Response(status=401), "answered 401"),
        (Response(status=307, headers={"Location": "/elsewhere"}), "answered 307"),
        (Response("<html>"), "not a chat completion"),
        (Response('{"error": {"message": "No model\\nm."}}', 400), "answered 400 BAD REQUEST: No model m.$"),
        (Response('{"detail": "too long"}', 400), "answered 400.*too long"),
        (Response("sesame is no key", 401), "LEMON_LLM_KEY is no key"),
    ],
)
def test_a_bad_answer_is_an_error_that_names_the_endpoint(response, cause, monkeypatch):
    monkeypatch.setenv("LEMON_LLM_KEY", "sesame")
    with serving(lambda _: response) as url, pytest.raises(lemonkit.LemonError, match=f"{url}.*{cause}"):
        procedures(url)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (completion("<think>Hmm, colectomy, or not?</think>nephrectomy"), ("nephrectomy",)),
        (completion("Hmm, colectomy, or not?\n</think>\n\nnephrectomy"), ("nephrectomy",)),
        (completion("[THINK]Hmm, colectomy, or not?[/THINK]nephrectomy"), ("nephrectomy",)),
        (completion([{"type": "thinking"}, {"type": "text", "text": "nephrectomy"}]), ("nephrectomy",)),
        (completion("<think>Hmm, colectomy, or"), ()),
        (completion("Hmm, colectomy, or", "length"), ()),
        (completion(None), ()),
        (completion("nephrectomy of Mr Smith, Smith, colectomy"), ("colectomy",)),
    ],
)
def test_only_listed_names_in_the_answer_become_labels(reply, expected):
    with serving(lambda _: reply) as url:
        assert procedures(url) == expected


def test_the_temperature_is_sent_only_if_it_is_set():
    requests = []

    def answer(request):
        requests.append(request.json)
        return completion("none")

    with serving(answer) as url:
        procedures(url)
        procedures(url, temperature=0)
    assert "temperature" not in requests[0]
    assert requests[1]["temperature"] == 0


def test_there_is_no_default_endpoint():
    with pytest.raises(lemonkit.LemonError, match=r"filter\.llm\.url must be set"):
        lemonkit.load_recipe(filters=["llm"])
