"""Transfers that go wrong on the way."""

import gzip
import time

import pytest
from downloads import (
    BODY,
    NEW_DATE,
    NEWER,
    NEWER_BODY,
    OLD_DATE,
    PATH,
    TENSORS,
    convert,
    gives,
    impatient,
    offline,
)
from file_server import File, Reply

IN_VAIN = [0] * 5


@pytest.fixture
def weightport(weightport):
    return impatient(weightport)


@pytest.mark.parametrize("headers", [{"ETag": '"1"'}, {"Last-Modified": OLD_DATE}], ids=str)
def test_a_download_is_resumed_for_as_long_as_it_gets_on(weightport, server, headers):
    file = File(BODY, cuts=[1000, 0, 0] * 10, has_etag=False, headers=headers)
    assert gives(weightport, server.add(PATH, file), TENSORS)
    assert server.seen("Range", PATH)[::3] == [None] + [f"bytes={n}000-" for n in range(1, 11)]


def test_a_failed_download_is_resumed_by_the_next_run(weightport, server):
    url = server.add(PATH, File(BODY, cuts=[1000, *IN_VAIN]))
    message = weightport.refusal(*convert(url))
    assert "cut short" in message and "resume" in message
    assert gives(weightport, url, TENSORS)
    assert server.seen("Range", PATH)[-1] == "bytes=1000-"


@pytest.mark.parametrize("store", ["/blob?signature={}", "/{}/blob"])
@pytest.mark.parametrize(
    ("headers", "pause"), [({"ETag": '"1"'}, []), ({}, IN_VAIN)], ids=["at once", "next run"]
)
def test_a_signed_redirect_is_resumed(weightport, server, elsewhere, store, headers, pause):
    file = File(BODY, cuts=[1000, *pause], headers=headers)
    url = server.add(PATH, [elsewhere.add(store.format(number), file) for number in range(9)])
    assert weightport.run(*convert(url)).returncode == bool(pause)
    assert gives(weightport, url, TENSORS)
    assert (
        elsewhere.seen("Range")[1 + len(pause)] == "bytes=1000-"
        and elsewhere.answers[1 + len(pause)][1] == 206
    )


@pytest.mark.parametrize("manners", [{}, {"heeds_if_range": False}, {"heeds_range": False}], ids=str)
def test_two_versions_of_a_file_are_never_joined(weightport, server, manners):
    url = server.add(PATH, [File(BODY, cuts=[200_000]), File(NEWER_BODY, **manners)])
    assert gives(weightport, url, NEWER)


@pytest.mark.parametrize(
    "manners",
    [{"has_etag": False}, {"heeds_range": False}, {"has_etag": False, "framing": "chunked"}],
    ids=str,
)
def test_what_cannot_be_resumed_starts_over_but_not_for_ever(weightport, server, manners):
    url = server.add(PATH, File(BODY, cuts=[200_000] * 7, **manners))
    assert "cut short" in weightport.refusal(*convert(url)) and len(server.requests) == 5
    assert "no copy" in offline(weightport).refusal(*convert(url))
    assert gives(weightport, url, TENSORS)


@pytest.mark.parametrize("status", [0, 408, 429, 500, 502, 503, 504])
def test_a_passing_fault_is_waited_out(weightport, server, status):
    assert gives(weightport, server.add(PATH, [Reply(status)] * 4 + [File(BODY)]), TENSORS)


def test_a_refusal_is_not_tried_again(weightport, server):
    weightport.refusal(*convert(server.add(PATH, [403, File(BODY)])))


def test_the_pause_that_a_server_asks_for_is_kept(weightport, server):
    url = server.add(PATH, [Reply(429, {"Retry-After": 1}), File(BODY)])
    started = time.monotonic()
    assert gives(weightport, url, TENSORS) and time.monotonic() - started >= 1


@pytest.mark.parametrize("pause", ["3600", "9" * 30, NEW_DATE.replace("2025", "2200")])
def test_too_long_a_pause_is_named(weightport, server, pause):
    url = server.add(PATH, [Reply(503, {"Retry-After": pause}), File(BODY)])
    assert "left alone" in weightport.refusal(*convert(url))


def test_a_stall_is_resumed(weightport, server):
    url = server.add(PATH, File(BODY, cuts=[1000], stalls=True))
    assert gives(weightport.with_env(WEIGHTPORT_FETCH_TIMEOUT=1), url, TENSORS)
    assert server.seen("Range", PATH) == [None, "bytes=1000-"]


def test_a_server_that_stays_silent_does_not_pass_for_one_that_confirms_the_copy(weightport, server):
    weightport("inspect", server.add(PATH, File(BODY)))
    url = server.add(PATH, [503] * 4 + [File(NEWER_BODY, cuts=[0], stalls=True)])
    message = weightport.with_env(WEIGHTPORT_FETCH_TIMEOUT=1).refusal(*convert(url))
    assert "timed out" in message and "WEIGHTPORT_OFFLINE" in message


@pytest.mark.parametrize("framing", ["length", "chunked"])
def test_a_compressed_response_is_decoded_and_never_resumed(weightport, server, framing):
    file = File(gzip.compress(BODY), cuts=[100_000], framing=framing, headers={"Content-Encoding": "gzip"})
    url = server.add(PATH, file)
    assert gives(weightport, url, TENSORS) and gives(weightport, url, TENSORS)
    assert server.statuses(PATH) == [200, 200, 304]
