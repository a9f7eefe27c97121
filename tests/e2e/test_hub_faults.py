"""A hub that goes wrong, or says no."""

import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest
import safetensors.numpy
from downloads import BODY, NEWER_BODY, TENSORS, cached, convert, gives, impatient
from file_server import Reply
from mock_hub import NAME, as_json, entry_for
from program import PATIENCE, contents, listing, wait_for
from samples import holds

FILES = {"model.safetensors": BODY, "config.json": b'{"a": 1}', "vocab.txt": b"one"}
TO_FOLDER = ("convert", NAME, "out/", "--target", "as-is")


@pytest.fixture(autouse=True)
def commit(hub):
    return hub.publish(FILES)


def sizes_of_parts(program):
    """While it runs, so any of them may be renamed."""
    for part in Path(program.variables["XDG_CACHE_HOME"]).rglob("*.part"):
        with suppress(FileNotFoundError):
            yield part.stat().st_size


def test_a_cut_transfer_resumes(hub):
    hub.files["model.safetensors"].cuts = [150_000, 100_000]
    assert gives(hub.program, NAME, TENSORS)
    assert hub.store.seen("Range")[-2:] == ["bytes=150000-", "bytes=250000-"]


def test_an_interrupted_transfer_resumes_in_the_next_run(hub):
    file = hub.files["model.safetensors"]
    file.cuts, file.stalls = [200_000], True
    process = hub.program.start(*convert(NAME))
    assert hub.store.stalled.wait(PATIENCE)
    while 200_000 not in sizes_of_parts(hub.program) and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    assert wait_for(process).returncode == -signal.SIGINT and listing() == []
    assert gives(hub.program, NAME, TENSORS) and hub.store.seen("Range")[-1] == "bytes=200000-"


def test_runs_at_once_share_one_download(hub):
    runs = [hub.program.start("convert", NAME, f"{n}.npz", "--target", "as-is") for n in range(3)]
    assert [wait_for(run).returncode for run in runs] == [0, 0, 0]
    assert all(holds(f"{n}.npz", TENSORS) for n in range(3)) and hub.downloads() == ["model.safetensors"]


@pytest.mark.parametrize(
    ("name", "body"),
    [("model.safetensors", NEWER_BODY), ("config.json", b'{"a": 2}'), ("vocab.txt", b"one more")],
    ids=["weights", "configuration", "longer"],
)
def test_a_wrong_hash_is_refused_and_not_kept(hub, name, body):
    hub.files[name].body = body
    message = hub.program.refusal(*TO_FOLDER)
    assert f"{name}: it arrived damaged" in message and body not in cached(hub.program).values()
    hub.files[name].body = FILES[name]
    hub.program(*TO_FOLDER)
    assert holds("out/model.safetensors", TENSORS)


def test_a_header_that_is_not_the_files_own(hub):
    file = hub.files["model.safetensors"]
    swapped = BODY.replace(b"layer.0", b"layer.9", 1)
    assert safetensors.numpy.load(swapped)
    bodies = iter([swapped, BODY])
    file.before = lambda: setattr(file, "body", next(bodies))
    assert "first bytes" in hub.program.refusal(*convert(NAME))
    assert gives(hub.program, NAME, TENSORS)


@pytest.mark.parametrize("command", [("inspect", NAME), convert(NAME)], ids=["inspect", "convert"])
def test_a_configuration_that_fails_to_come_is_not_passed_over(hub, commit, command):
    hub.server.add(f"/{NAME[5:]}/resolve/{commit}/config.json", 503)
    assert "config.json: the server answered with HTTP status 503" in impatient(hub.program).refusal(*command)


@pytest.mark.parametrize("headers", [{"Retry-After": 1}, {"RateLimit": '"api";r=0;t=1'}], ids=str)
def test_a_rate_limit_is_waited_out(hub, headers):
    hub.server.add(hub.revision, [Reply(429, headers), hub.server.routes[hub.revision]])
    started = time.monotonic()
    assert gives(hub.program, NAME, TENSORS) and time.monotonic() - started >= 1


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (
            Reply(429, {"RateLimit": '"api";r=0;t=900'}),
            "rate limit is reached), and asks to be left alone for 900 s",
        ),
        (Reply(401, {"X-Error-Code": "GatedRepo"}), "is gated"),
        (Reply(403, {"X-Error-Code": "GatedRepo"}), "is gated"),
        (Reply(404, {"X-Error-Code": "RepoNotFound"}), "repository is not found"),
        (Reply(401), "repository is not found"),
        (Reply(404, {"X-Error-Code": "RevisionNotFound"}), "revision is not found"),
        (Reply(401, {"X-Error-Message": "Invalid credentials in Authorization header"}), "token is invalid"),
        (as_json({"sha": "../../x"}), "names no commit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_refusal_has_its_own_message(hub, reply, words):
    hub.server.add(hub.revision, reply)
    message = hub.program.refusal(*convert(NAME))
    assert words in message and NAME in message


def test_a_gated_repository_lists_its_files_but_gives_none(hub, commit):
    for name in FILES:
        hub.server.add(f"/{NAME[5:]}/resolve/{commit}/{name}", Reply(401, {"X-Error-Code": "GatedRepo"}))
    message = hub.program.refusal("inspect", NAME)
    assert "is gated" in message and "HF_TOKEN" in message


def test_a_missing_path_shows_what_is_there(hub):
    assert "'model.bin' is not found. The folder has 'model.safetensors'" in hub.program.refusal(
        *convert(NAME + "/model.bin")
    )


def test_a_paged_listing_is_read_to_its_end(hub):
    files = FILES | {f"notes/{n}.txt": b"%d" % n for n in range(4)}
    hub.publish(files, page=2)
    hub.program(*TO_FOLDER)
    assert set(listing("out")) == {*files, "notes"}


def test_a_listing_that_fails_or_never_ends(hub):
    hub.publish(FILES, page=2)
    hub.server.add(hub.tree + "?cursor=2", 404)
    assert f"listing the commit {hub.tree[-40:]}: " in hub.program.refusal(*TO_FOLDER)
    hub.server.add(hub.tree + "?cursor=2", as_json([], {"Link": f'<{hub.tree}?cursor=2>; rel="next"'}))
    assert "does not end" in hub.program.refusal(*TO_FOLDER)


@pytest.mark.parametrize(
    "path", ["../up.txt", "a/../../up.txt", "/tmp/up.txt", "a//b", "vocab.txt/a", "a\0b"]
)
def test_a_name_that_is_no_file_inside_the_repository(hub, path):
    entries = [entry_for(name, body) for name, body in (FILES | {path: b"x"}).items()]
    hub.server.add(hub.tree, as_json(entries))
    assert f"lists the file '{path.replace(chr(0), '')}'" in hub.program.refusal(*TO_FOLDER)
    assert not any("/resolve/" in asked for asked, _ in hub.server.requests)


def test_the_token_stays_with_the_hub(hub):
    hub.publish(FILES, page=2)
    second = hub.store.add("/page", hub.server.routes[hub.tree + "?cursor=2"])
    hub.server.routes[hub.tree].headers["Link"] = f'<{second}>; rel="next"'
    program = hub.program.with_env(HF_TOKEN="hf_secret")
    report = program(*TO_FOLDER, "--json")
    assert set(hub.server.seen("Authorization")) == {"Bearer hf_secret"}
    assert len(hub.store.requests) == 3 and "secret" not in str(
        [(p, h.items()) for p, h in hub.store.requests]
    )
    hub.server.add(hub.revision, Reply(403, {"X-Error-Message": "hf_secret has no access"}))
    assert "secret" not in report + program.refusal(*convert(NAME))
    assert not any(b"secret" in data for data in (cached(program) | contents()).values())
