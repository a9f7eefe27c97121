"""When a copy in the cache is used, and what may become one."""

import datetime
import hashlib
import io
import os
from pathlib import Path

import numpy as np
import pytest
from downloads import (
    BODY,
    NEW_DATE,
    NEWER,
    NEWER_BODY,
    OLD_DATE,
    PAGE,
    PATH,
    TENSORS,
    cached,
    convert,
    gives,
    impatient,
    offline,
)
from file_server import File, Reply


def dated(body, date):
    return File(body, has_etag=False, headers={"Last-Modified": date})


def test_the_cache_serves_until_the_file_changes(weightport, server):
    url = server.add(PATH, File(BODY))
    assert gives(weightport, url, TENSORS) and gives(weightport, url, TENSORS)
    server.add(PATH, File(NEWER_BODY))
    assert gives(weightport, url, NEWER)
    assert server.statuses(PATH) == [200, 304, 200]
    assert BODY not in cached(weightport).values()


@pytest.mark.parametrize("fault", ["down", "busy", "hangs up", "withdrawn", "proxy down", "proxy fails"])
def test_a_copy_that_cannot_be_confirmed_is_used_only_on_request(weightport, server, elsewhere, fault):
    url = server.add(PATH, File(BODY))
    days = [datetime.datetime.now(datetime.UTC).date()]
    assert gives(weightport, url, TENSORS)
    days.append(datetime.datetime.now(datetime.UTC).date())

    program = impatient(weightport)
    server.add(PATH, {"busy": 503, "hangs up": Reply(0), "withdrawn": 404}.get(fault, File(BODY)))
    if "proxy" in fault:
        elsewhere.default = 502
        program = program.with_env(http_proxy=elsewhere.url, no_proxy="", NO_PROXY="")
    if "down" in fault:
        (elsewhere if "proxy" in fault else server).stop()
    for command in (convert(url), ("verify", url, "out.npz")):
        message = program.refusal(*command)
        assert "WEIGHTPORT_OFFLINE=1" in message and any(str(day) in message for day in days)

    asked = len(server.requests)
    assert gives(offline(program), url, TENSORS) and len(server.requests) == asked


def test_offline_with_no_copy(weightport, server):
    assert "WEIGHTPORT_OFFLINE" in offline(weightport).refusal(*convert(server.add(PATH, File(BODY))))
    assert server.requests == []


@pytest.mark.parametrize(
    ("variables", "is_offline"),
    [
        ({"HF_HUB_OFFLINE": "1"}, True),
        ({"HF_HUB_OFFLINE": "Yes"}, True),
        ({"TRANSFORMERS_OFFLINE": "on"}, True),
        ({"HF_HUB_OFFLINE": "0", "TRANSFORMERS_OFFLINE": "1"}, False),
        ({"HF_HUB_OFFLINE": "1", "HF_ENDPOINT": ""}, False),
    ],
    ids=str,
)
def test_the_hubs_offline_switch_holds_for_the_hub_alone(weightport, server, variables, is_offline):
    weightport("inspect", server.add(PATH, File(BODY)))
    program = weightport.with_env(HF_ENDPOINT=server.url).with_env(**variables)
    assert gives(program, server.add(PATH, File(NEWER_BODY)), TENSORS if is_offline else NEWER)


def test_a_date_alone_keeps_the_copy_while_it_stays(weightport, server):
    url = server.add(PATH, dated(BODY, NEW_DATE))
    weightport("inspect", url)
    server.routes[PATH].cuts = [0]  # any download would now fail, and be tried again
    assert gives(weightport, url, TENSORS) and len(server.statuses(PATH)) == 2


def test_a_file_replaced_by_an_older_one(weightport, server):
    weightport("inspect", server.add(PATH, dated(BODY, NEW_DATE)))
    assert gives(weightport, server.add(PATH, dated(NEWER_BODY, OLD_DATE)), NEWER)


def test_a_file_of_the_same_date_and_another_size(weightport, server):
    weightport("inspect", server.add(PATH, dated(BODY, NEW_DATE)))
    assert gives(weightport, server.add(PATH, dated(as_npz(NEWER), NEW_DATE)), NEWER)


@pytest.mark.parametrize(
    ("second", "headers"), [("/get?v=2", {"Last-Modified": OLD_DATE}), ("/other", {"ETag": '"5f3a-61b40"'})]
)
def test_a_redirect_to_another_file_with_the_same_validator(weightport, server, second, headers):
    first, second = (
        server.add(path, File(body, has_etag=False, headers=headers))
        for path, body in (("/get?v=1", BODY), (second, NEWER_BODY))
    )
    assert gives(weightport, server.add(PATH, first), TENSORS)
    assert gives(weightport, server.add(PATH, second), NEWER)


@pytest.mark.parametrize("is_cut", [True, False], ids=["cut", "overwritten"])
def test_a_copy_that_was_changed_here_is_fetched_again(weightport, server, is_cut):
    url = server.add(PATH, File(BODY))
    (file,) = weightport.json("inspect", url)["files"]
    Path(file).write_bytes(BODY[:1000] if is_cut else NEWER_BODY)
    os.utime(file, (0, 0))
    assert gives(weightport, url, TENSORS)


def as_npz(tensors):
    file = io.BytesIO()
    np.savez(file, **tensors)
    return file.getvalue()


def flipped(body):
    return body[:200_000] + bytes([body[200_000] ^ 1]) + body[200_001:]


def linked(body):
    return {"X-Linked-Etag": f'"{hashlib.sha256(body).hexdigest()}"'}


@pytest.mark.parametrize(
    ("bad", "word"),
    [
        (File(PAGE), "HTML"),
        (File(b'{"error": "quota"}'), "JSON"),
        (File(NEWER_BODY[:-1]), "truncated"),
        (File(NEWER_BODY[:200_000], framing="none"), "truncated"),
        (File(flipped(as_npz(NEWER))), "checksum"),
        (File(flipped(NEWER_BODY), headers=linked(NEWER_BODY)), "SHA-256"),
    ],
    ids=["page", "error", "short", "cut", "crc", "sha256"],
)
def test_a_bad_file_neither_stays_nor_replaces_a_good_copy(weightport, server, bad, word):
    url = server.add(PATH, [bad, File(BODY), bad])
    message = weightport.refusal("inspect", url)
    assert word in message and url in message and ".part" not in message
    assert not any(cached(weightport).values())

    assert gives(weightport, url, TENSORS)
    good = cached(weightport)
    assert word in weightport.refusal("inspect", url)
    assert cached(weightport) == good and gives(offline(weightport), url, TENSORS)


def test_the_hash_that_comes_with_a_redirect_is_checked_and_names_the_version(weightport, server, elsewhere):
    def hub(body, store, stored):
        location = elsewhere.add(store, File(stored, has_etag=False))
        return server.add(PATH, Reply(302, linked(body) | {"Location": location}))

    assert "SHA-256" in weightport.refusal(*convert(hub(BODY, "/1", flipped(BODY))))
    assert gives(weightport, hub(BODY, "/2", BODY), TENSORS)
    assert gives(weightport, hub(BODY, "/3", b"never read"), TENSORS)
    assert gives(weightport, hub(NEWER_BODY, "/3", NEWER_BODY), NEWER)


def test_a_file_that_only_needs_an_option_is_kept(weightport, server):
    url = server.add(PATH, File(BODY))
    assert "--select" in weightport.refusal(*convert(url), "--select", "model")
    assert gives(offline(weightport), url, TENSORS)
