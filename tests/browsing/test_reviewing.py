"""The review page in headless Chromium, against a server that each test starts on loopback."""

import datetime
import http.server
import json
import os
import queue
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright
from scipy.stats import beta

import lemonkit
from clips import numbered
from commands import error_of, files_of, lemon
from lemonkit._io.hashing import content_key
from lemonkit.browsing import server
from lemonkit.dataset import Verdict
from small_data_sets import FRAMES, curate, cut_into_pieces

pytestmark = pytest.mark.slow

TITLE_WITH_MARKUP = "<img src=x onerror=document.title='ran'>"
TIMEOUT = 120  # seconds


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def opened_links(monkeypatch):
    """Return a queue of the links that would have been opened in the user's browser."""
    links = queue.Queue()
    monkeypatch.setattr(server.webbrowser, "open", links.put)
    return links


def origin_of(link):
    return link.rsplit("/", 2)[0]


def finish(link):
    httpx.post(f"{link}finish", headers={"Origin": origin_of(link)}, trust_env=False)


@contextmanager
def running(review, links):
    """Run a review in a thread, and yield its link from the queue and its future. It is finished at the end."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(review)
        link = links.get(timeout=TIMEOUT)
        try:
            yield link, future
        finally:
            if not future.done():
                finish(link)
            future.result(TIMEOUT)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def drag_on_image(page, start, end):
    """Drag between two points, given in fractions of the image."""
    box = page.locator("#image").bounding_box()
    page.mouse.move(box["x"] + start[0] * box["width"], box["y"] + start[1] * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + end[0] * box["width"], box["y"] + end[1] * box["height"])
    page.mouse.up()


def audit_four_frames(page):
    press(page, "3", "k", "k", "k", "r")
    interval = f"{beta.ppf(0.025, 1, 4):.1%} to {beta.ppf(0.975, 2, 3):.1%}"
    expect(page.locator("#progress")).to_have_text(f"1 missed in 4: 25.0% (95% interval {interval})")


def reject_mask_and_label_video_b(page):
    page.get_by_text(TITLE_WITH_MARKUP).click()
    press(page, "r", "ArrowRight", "s", "ArrowRight", "ArrowRight", "r", "Shift+R", "u")
    expect(page.locator("#details")).to_contain_text("frame 6 of 8")
    expect(page.locator("#outcome")).to_contain_text("Kept")
    drag_on_image(page, (0.4, 0.3), (0.6, 0.7))
    page.fill("#procedures", "Colonoscopy, polypectomy")
    press(page, "Enter")
    expect(page.locator("#message")).to_have_text("Labels saved.")


def let_in_the_talk(page):
    page.get_by_text("SMITH_talk").click()
    expect(page.locator("#outcome")).to_have_text("Rejected: not-endoscopy")
    press(page, "Shift+K")


def keep_frames_of_video_a(page):
    page.get_by_text("SMITH_a").click()
    press(page, *["ArrowRight"] * 6, "k", "ArrowLeft")
    expect(page.locator("#outcome")).to_have_text("Kept by you")
    press(page, "ArrowRight", "s", "Shift+ArrowRight", "k")  # this jumps over the frames from outside the body
    expect(page.locator("#message")).to_contain_text("Only the frames that you have seen")


def test_clusters_and_similar_frames_are_browsed_and_take_no_verdicts(browser, opened_links, patients):
    page = browser.new_page(viewport={"width": 1300, "height": 720})
    script_errors = []
    page.on("pageerror", lambda error: script_errors.append(error))
    clusters = lemonkit.open_dataset(patients).frames["cluster"].value_counts().field("counts").to_pylist()
    tiles = page.locator("#gallery-tiles button")

    with running(lambda: lemonkit.review(patients), opened_links) as (link, _):
        page.goto(link)
        press(page, "5", "r")
        expect(tiles).to_have_count(len(clusters))
        expect(tiles.first).to_contain_text(f"{max(clusters)} frames")
        tiles.first.click()
        expect(tiles).to_have_count(min(max(clusters), 40))
        tiles.last.click()
        expect(page.locator("#outcome")).to_contain_text("Kept")
        press(page, "m", "Shift+R")
        expect(tiles).to_have_count(40)
        expect(tiles.first).to_contain_text("1.00")
        tiles.last.click()
        expect(page.locator("#image")).to_be_visible()
    assert not script_errors
    assert not lemonkit.open_dataset(patients).review.reviewed_videos()


def test_a_grid_audits_fifty_frames_and_the_list_follows_cases_and_pieces(browser, opened_links, tmp_path):
    cut_into_pieces(tmp_path / "in/patient_10", "CH{:03d}.mp4", count=10)
    numbered(tmp_path / "in/patient_9.mp4", count=30, first=500)
    data = curate(tmp_path / "in", tmp_path / "data", case_pattern=r"patient_(\d+)")
    page = browser.new_page(viewport={"width": 1300, "height": 720})
    script_errors = []
    page.on("pageerror", lambda error: script_errors.append(error))

    with running(lambda: lemonkit.review(data.path, reviewer="Dr SMITH"), opened_links) as (link, review):
        page.goto(link)
        pieces = [re.compile(f"CH{number:03d}.mp4.* piece {number} ") for number in range(1, 11)]
        expect(page.locator("#videos li")).to_have_text(["Case 9", re.compile("patient_9"), "Case 10", *pieces])
        page.get_by_text("CH001.mp4").click()
        press(page, *["ArrowRight"] * (FRAMES + 1))
        expect(page.locator("#videos .current")).to_contain_text("CH002.mp4")
        expect(page.locator("#details")).to_contain_text(f"frame 2 of {FRAMES}")

        press(page, "4", "r")  # in the grid, "r" must not reject a frame that is out of view
        expect(page.locator("#tiles img")).to_have_count(50)
        expect(page.locator("#tiles img").last).to_be_in_viewport()
        page.locator("#tiles button").nth(3).click()
        press(page, "c")
        expect(page.locator("#progress")).to_contain_text("1 missed in 50")
        expect(page.locator("#tiles img")).to_have_count(11 * FRAMES - 50)

    assert not script_errors
    assert review.result().counts()["kept"] == 11 * FRAMES - 1
    result = lemon("curate", "-o", data.path, "--json")
    audit = json.loads(result.stdout)["audit"]
    assert (audit["checked"], audit["misses"], audit["dates"]) == (50, 1, [datetime.date.today().isoformat()])
    assert audit["high"] == pytest.approx(beta.ppf(0.975, 2, 49))
    assert "Audit: 1 missed in 50 frames" in lemon("curate", "-o", data.path).stdout
    [reviewer] = audit["reviewers"]
    assert reviewer in (data.path / "report.html").read_text()
    assert not any(b"SMITH" in content for content in files_of(data.path).values())


def test_a_review_by_keyboard_and_mouse(browser, opened_links, videos, copy, tmp_path):
    (tmp_path / "table.json").write_text(json.dumps([{"path": "SMITH_b.mp4", "title": TITLE_WITH_MARKUP}]))
    before = lemonkit.curate(videos, copy, table=tmp_path / "table.json")
    most_uncertain = max(before.frames.to_pylist(), key=lambda frame: frame["doubt"])
    page = browser.new_page(viewport={"width": 1300, "height": 720})
    script_errors = []
    page.on("pageerror", lambda error: script_errors.append(error))

    with running(lambda: lemonkit.review(copy), opened_links) as (link, review):
        page.goto(link)
        expect(page.locator("#details")).to_contain_text(f"{most_uncertain['time']:.1f} s")
        audit_four_frames(page)
        assert "not applied" in error_of("pretrain", copy, "-o", tmp_path / "run")
        shutil.rmtree(copy / "review")

        page.reload()
        reject_mask_and_label_video_b(page)
        let_in_the_talk(page)
        keep_frames_of_video_a(page)
        page.screenshot(path=os.environ.get("LEMON_SCREENSHOT", tmp_path / "page.png"))
        assert script_errors == []
        assert page.title() == "lemonkit review"
        page.click("#finish")
        review.result(TIMEOUT)

    after = lemonkit.open_dataset(copy)
    ids = after.videos["video"].to_pylist()
    a, b, talk = (ids.index(content_key(path)) for path in sorted(videos.iterdir()))
    reasons = after.frames["reason"].to_pylist()
    assert [frame for frame, row in enumerate(after.rows_of(b)) if reasons[row] == "review"] == [0, 2, 3, 4]
    assert after.frames["kept"].to_numpy()[after.rows_of(a)[6:10]].tolist() == [True, True, False, False]
    assert len(after.rows_of(talk)) == 2
    assert after.videos["procedures"][b].as_py() == ["colonoscopy", "polypectomy"]
    images = after.images(after.rows_of(b)[5:7])
    assert images[0][110:190, 140:200].max() < 10
    assert images[1][110:190, 140:200].mean() > 10


def test_the_command_prints_its_link_and_can_leave_the_browser_closed(opened_links, small_copy, monkeypatch):
    printed_links = queue.Queue()
    monkeypatch.setattr(server, "notice", lambda text: printed_links.put(text.removeprefix("Review at ")))
    before = files_of(small_copy)
    with running(lambda: lemon("review", small_copy, "--no-browser", "--json"), printed_links) as (link, command):
        assert link.startswith("http://127.0.0.1:")
    assert json.loads(command.result().stdout)
    assert opened_links.empty()
    assert files_of(small_copy) == before


def test_other_sites_can_neither_read_nor_write(browser, opened_links, small_dataset, small_copy):
    before = files_of(small_copy)
    kept_frame = small_dataset.rows("kept")[0]
    with running(lambda: lemonkit.review(small_copy), opened_links) as (link, _):
        origin = origin_of(link)
        verdicts_url = f"{link}videos/0/verdicts"
        image_url = f"{link}videos/0/images/{kept_frame}"
        with httpx.Client(trust_env=False) as client:
            assert client.get(f"{link}videos").status_code == 200
            assert client.get(image_url).status_code == 200
            assert client.get(f"{origin}/videos").status_code == 404
            assert client.get(f"{link}videos", headers={"Host": "rebound.example"}).status_code == 400
            assert client.post(verdicts_url, json={"action": "keep"}, headers={"Origin": "null"}).status_code == 403
            too_far = client.post(verdicts_url, json={"action": "keep", "frames": [0, 999]}, headers={"Origin": origin})
            assert too_far.json() == {"error": "no such frame"}

        # Another site, which has somehow learnt the link.
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as site:
            threading.Thread(target=site.serve_forever, daemon=True).start()
            page = browser.new_page()
            page.goto(f"http://127.0.0.1:{site.server_port}/")
            post = "url => fetch(url, {method: 'POST', mode: 'no-cors', body: '{}'}).catch(() => 0)"
            page.evaluate(post, verdicts_url)
            loads_image = "url => Object.assign(new Image(), {src: url}).decode().then(() => true, () => false)"
            assert not page.evaluate(loads_image, image_url)
            site.shutdown()
    assert files_of(small_copy) == before


def test_verdicts_outlive_other_settings_and_a_lost_source(videos, tmp_path):
    source = shutil.copy(videos / "SMITH_b.mp4", tmp_path / "b.mp4")
    video = content_key(source)
    output = tmp_path / "dataset"
    review = curate(source, output, {"curate.fps": 1}).review
    with review.edit(video) as verdicts:
        verdicts.append(Verdict(action="reject", span=(2, 4)))
    denser = curate(source, output, {"curate.fps": 2}).frames.to_pylist()
    assert len(denser) == 16
    assert [frame["kept"] for frame in denser] == [not 2 <= frame["time"] <= 4 for frame in denser]

    source.unlink()
    with review.edit(video) as verdicts:
        verdicts[:] = [Verdict(action="reject", span=(0, 1)), Verdict(action="box", box=(0, 0, 0.5, 1))]
    lemon("review", output, "--apply")
    applied = lemonkit.open_dataset(output)
    assert len(applied.frames) == 16
    assert {frame["reason"] for frame in applied.frames.to_pylist() if not frame["kept"]} == {"review", "source-gone"}
    image = applied.images(applied.rows("kept"))[0]
    assert image[:, :220].max() < 10 < image[:, 260:].mean()

    before = files_of(output)
    lemon("review", output, "--apply")
    assert files_of(output) == before
