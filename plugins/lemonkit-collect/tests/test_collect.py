"""`lemon collect`, against a stand-in video site on loopback."""

import json
from dataclasses import dataclass, field

import pytest
from lemonkit_collect.client import client_options, open_client
from werkzeug import Response

from clips import numbered
from commands import error_of, files_of, lemon
from lemonkit.curation.ingest.metadata import read_table
from servers import serving


@dataclass
class StandInSite:
    """A site that serves one clip under any id, and whose search finds one video.

    It has lost the video `lost`, refuses those in `refused`, and serves `private` only with a cookie.
    """

    clip: bytes
    url: str = ""
    refused: set[str] = field(default_factory=set)
    requests: list[tuple[str, str | None]] = field(default_factory=list)  # each one's id and byte range

    @property
    def options(self):
        """The options that point `lemon collect` at this site."""
        return ["--video-url", self.url + "/{id}.mp4", "--search-url", self.url + "/search?q={words}"]

    def answer(self, request):
        name = request.path.removeprefix("/").removesuffix(".mp4")
        self.requests.append((name, request.headers.get("Range")))
        if name == "search":
            title = request.args["q"].replace("&", "and")
            item = f"<item><title>{title} video</title><link>{request.host_url}b.mp4</link></item>"
            feed = f'<?xml version="1.0"?><rss><channel>{item}</channel></rss>'
            return Response(feed, mimetype="application/rss+xml")
        if name == "lost":
            return Response(status=404)
        lacks_cookie = name == "private" and request.cookies.get("id") != "sesame"
        if name in self.refused or lacks_cookie:
            return Response(status=403)
        response = Response(self.clip, mimetype="video/mp4")
        return response.make_conditional(request, accept_ranges=True, complete_length=len(self.clip))


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("site") / "clip.mp4").read_bytes()


@pytest.fixture
def site(clip):
    site = StandInSite(clip)
    with serving(site.answer) as url:
        site.url = url
        yield site


def write_labels(folder, content):
    path = folder / "labels.json"
    path.write_text(json.dumps(content))
    return path


@pytest.mark.slow
def test_a_list_is_downloaded_resumed_and_its_losses_recorded(site, tmp_path):
    items = [{"youtubeId": name, "title": "T", "procedureName": ["colectomy"]} for name in ("-a_1", "lost", "busy")]
    output = tmp_path / "out"
    command = ["collect", "-o", output, "--labels", write_labels(tmp_path, items), "--json", *site.options]
    site.refused.add("busy")
    assert json.loads(lemon(*command).stdout) == {"downloaded": ["-a_1"], "gone": ["lost"], "failed": ["busy"]}

    site.refused.clear()
    site.requests.clear()
    (output / ".unfinished").mkdir(exist_ok=True)
    (output / ".unfinished/busy.mp4.part").write_bytes(site.clip[:1000])
    assert json.loads(lemon(*command).stdout)["downloaded"] == ["-a_1", "busy"]
    assert {name for name, _ in site.requests} == {"busy"}
    assert ("busy", "bytes=1000-") in site.requests
    rows = read_table(output / "videos.json").rows
    assert [(output / row.path).read_bytes() for row in rows] == [site.clip, site.clip]
    assert [row.fields["procedures"] for row in rows] == [["colectomy"], ["colectomy"]]


@pytest.mark.slow
def test_search_words_find_videos_with_their_titles(site, tmp_path):
    lemon("collect", "-o", tmp_path / "out", "--search", "lap & chole", *site.options)
    [row] = read_table(tmp_path / "out/videos.json").rows
    assert (tmp_path / "out" / row.path).read_bytes() == site.clip
    assert row.fields == {"title": "lap and chole video"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([{"youtubeId": "../up"}], "labels.json, item 1: has no valid youtubeId"),
        ({"youtubeId": "a"}, "labels.json: not a list of videos"),
    ],
    ids=["an id that names a path", "no list"],
)
def test_bad_labels_are_refused(site, tmp_path, content, cause):
    labels = write_labels(tmp_path, content)
    assert cause in error_of("collect", "-o", tmp_path / "out", "--labels", labels, *site.options)


@pytest.mark.slow
def test_cookies_open_a_site_that_asks_for_them_and_are_not_stored(site, tmp_path):
    cookies = tmp_path / "cookies.txt"
    cookies.write_text("# Netscape HTTP Cookie File\n127.0.0.1\tFALSE\t/\tFALSE\t0\tid\tsesame\n")
    labels = write_labels(tmp_path, [{"youtubeId": "private"}])
    command = ["collect", "-o", tmp_path / "out", "--labels", labels, *site.options]
    assert "1 failed" in lemon(*command).stdout
    assert "1 downloaded" in lemon(*command, "--cookies", cookies).stdout
    stored = b"".join(files_of(tmp_path / "out").values())
    assert b"private.mp4" in stored
    assert b"sesame" not in stored


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--cookies", "absent.txt"], "absent.txt: no such file of cookies"),
        (["--cookies", "cookies.json"], "cookies cannot be read: Cookies file must be Netscape formatted"),
        (["--cookies-from-browser", "mosaic"], "unsupported browser"),
    ],
)
def test_bad_cookies_stop_the_command_and_stay_as_they_are(site, tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cookies.json").write_text('[{"name": "id"}]')
    assert cause in error_of("collect", "-o", "out", "--search", "words", *site.options, *options)
    assert (tmp_path / "cookies.json").read_text() == '[{"name": "id"}]'
    assert site.requests == []


@pytest.mark.slow
def test_a_warning_is_shown_once(site, tmp_path):
    options = ["--search", "one", "--search", "two", "--js-runtimes", "rhino"]
    result = lemon("collect", "-o", tmp_path / "out", *options, *site.options)
    assert result.stderr.count("yt-dlp warns: Ignoring unsupported JavaScript runtime(s): rhino") == 1


@pytest.mark.slow
def test_yt_dlp_finds_its_scripts_and_a_runtime_and_may_fetch_none(capsys):
    options = client_options(None, None, []) | {"logger": None, "verbose": True}
    with open_client(options) as client:
        assert not client.params["remote_components"]
    report = capsys.readouterr().err
    assert "yt_dlp_ejs-" in report
    assert "JS runtimes: deno-" in report
