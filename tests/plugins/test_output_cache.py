"""The cache of frozen networks' outputs gives what computing gives, whatever state its folder is in."""

import errno

import pytest
import torch

from lemonkit.plugins import OutputCache

VIEWS = torch.arange(4 * 3 * 8 * 8).reshape(4, 3, 8, 8).remainder(251).byte()
ENTRY_BYTES = 2 * 3 * 8


class Network:
    def __init__(self):
        self.seen = 0

    def __call__(self, pixels):
        self.seen += len(pixels)
        return pixels.float().mean(-1) / 7


def assert_served(cache, views, computed, key="network"):
    network = Network()
    assert torch.equal(cache.get(key, views, network), Network()(views).half().float())
    assert network.seen == computed


def test_each_view_is_computed_once_for_each_network(tmp_path):
    assert_served(OutputCache(tmp_path, 10**6), VIEWS[1:3], computed=2)
    resumed = OutputCache(tmp_path, 10**6)
    assert_served(resumed, VIEWS.flip(0), computed=2)
    assert_served(resumed, VIEWS, computed=0)
    assert_served(resumed, VIEWS, computed=4, key="another")
    assert_served(resumed, VIEWS + 1, computed=4)


def test_without_a_folder_the_values_are_the_same():
    assert_served(OutputCache(), VIEWS, computed=4)


def test_it_serves_under_bf16_and_keeps_large_values_finite(tmp_path):
    with torch.autocast("cpu", torch.bfloat16):
        cache = OutputCache(tmp_path, 10**6)
        assert_served(cache, VIEWS, computed=4)
        assert_served(cache, VIEWS, computed=0)
        assert cache.get("large", VIEWS, lambda pixels: 1e6 * pixels.bfloat16()).isfinite().all()


def test_views_beyond_the_budget_are_computed_each_time(tmp_path, capsys):
    cache = OutputCache(tmp_path, 3 * ENTRY_BYTES)
    assert_served(cache, VIEWS, computed=4)
    assert_served(cache, VIEWS, computed=1)
    assert capsys.readouterr().err.count("takes no more") == 1


def test_a_cache_that_a_withdrawal_deletes_stays_deleted(tmp_path):
    cache = OutputCache(tmp_path, 10**6)
    tmp_path.rmdir()
    assert_served(cache, VIEWS, computed=4)
    assert not tmp_path.exists()


def test_a_damaged_entry_is_computed_again(tmp_path, capsys):
    cache = OutputCache(tmp_path, 10**6)
    assert_served(cache, VIEWS, computed=4)
    file = next(tmp_path.glob("*/*.npy"))
    content = bytearray(file.read_bytes())
    content[-12] ^= 1
    file.write_bytes(content)
    assert_served(cache, VIEWS, computed=1)
    assert "damaged" in capsys.readouterr().err


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EACCES])
def test_a_folder_that_cannot_be_written_stops_no_training(tmp_path, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, "refused")

    monkeypatch.setattr("lemonkit.plugins.output_cache.write_array", refuse)
    assert_served(OutputCache(tmp_path, 10**6), VIEWS, computed=4)
