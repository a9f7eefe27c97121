"""A URL as the input. Every server is the test's own, on loopback."""

import base64
import json
import os
import shutil
import signal
import ssl
import subprocess
from pathlib import Path

import pytest
import safetensors.numpy
from file_server import File, FileServer
from program import PATIENCE, listing, wait_for
from samples import holds, plain

TENSORS, NEWER = plain(elements=25_000), plain(elements=25_000, seed=1)
BODY, NEWER_BODY = safetensors.numpy.save(TENSORS), safetensors.numpy.save(NEWER)
PATH = "/repo/model.safetensors"


@pytest.fixture
def server():
    with FileServer() as server:
        yield server


@pytest.fixture
def elsewhere():
    with FileServer() as server:
        yield server


def convert(url):
    return ("convert", url, "out.npz", "--target", "as-is", "--force")


def gives(program, url, tensors):
    program(*convert(url))
    return holds("out.npz", tensors)


def test_the_output_is_named_after_the_url(weightport, server):
    server.add("/my%20model.bin", File(BODY))
    weightport("convert", server.url + "/my%20model.bin?download=true#top", "--target", "as-is")
    assert listing() == ["my model.safetensors"] and holds("my model.safetensors", TENSORS)


def test_a_name_in_a_url_stays_in_the_cache(weightport, server):
    url = server.add("/..%2F..%2F..%2F..%2Fmodel%1B.bin", File(BODY))
    (file,) = weightport.json("inspect", url)["files"]
    assert Path(file).resolve().parents[1] == Path(
        weightport.variables["XDG_CACHE_HOME"], "weightport/downloads"
    )


def test_every_command_takes_a_url(weightport, server):
    url = server.add(PATH, File(BODY))
    assert gives(weightport, url, TENSORS)
    assert len(weightport.json("inspect", url)["tensors"]) == 4
    assert len(weightport.json("plan", url, "--target", "as-is")["tensors"]) == 4
    assert (
        weightport.json("verify", url, "out.npz")["same"] and weightport.json("diff", "out.npz", url)["same"]
    )


def test_redirects_are_followed(weightport, server, elsewhere):
    server.add("/second", elsewhere.add("/blob", File(BODY)))
    assert gives(weightport, server.add(PATH, "/second"), TENSORS)


def test_a_loop_of_redirects(weightport, server):
    assert "too many redirects" in weightport.refusal(*convert(server.add(PATH, PATH)))


def test_a_redirect_to_a_local_file_is_not_followed(weightport, server):
    Path("local.safetensors").write_bytes(BODY)
    url = server.add(PATH, Path("local.safetensors").absolute().as_uri())
    assert "only http and https" in weightport.refusal(*convert(url))


def test_the_cache_serves_until_the_file_changes(weightport, server):
    url = server.add(PATH, File(BODY))
    assert gives(weightport, url, TENSORS) and gives(weightport, url, TENSORS)
    server.add(PATH, File(NEWER_BODY))
    assert gives(weightport, url, NEWER)
    assert server.statuses == [200, 304, 200]


def test_the_cache_serves_where_the_server_is_gone(weightport, server):
    url = server.add(PATH, File(BODY))
    weightport("inspect", url)
    server.stop()
    assert gives(weightport, url, TENSORS)
    assert "model.npz" in weightport.refusal(*convert(server.url + "/model.npz"))


def test_the_cache_does_not_serve_what_the_server_has_withdrawn(weightport, server):
    weightport("inspect", server.add(PATH, File(BODY)))
    assert "404" in weightport.refusal(*convert(server.add(PATH, 404)))


def test_a_cached_file_that_was_cut_is_fetched_again(weightport, server):
    url = server.add(PATH, File(BODY))
    os.truncate(weightport.json("inspect", url)["files"][0], 1000)
    assert gives(weightport, url, TENSORS)


def test_a_broken_connection_is_resumed(weightport, server):
    assert gives(weightport, server.add(PATH, File(BODY, cuts=[1000, 2000])), TENSORS)
    assert server.seen("Range") == [None, "bytes=1000-", "bytes=3000-"]


def test_a_failed_download_is_resumed_by_the_next_run(weightport, server):
    url = server.add(PATH, File(BODY, cuts=[1000, 0]))
    message = weightport.refusal(*convert(url))
    assert "cut short" in message and "resume" in message
    assert gives(weightport, url, TENSORS)
    assert server.seen("Range")[-1] == "bytes=1000-"


@pytest.mark.parametrize("manners", [{}, {"heeds_if_range": False}, {"heeds_range": False}], ids=str)
def test_two_versions_of_a_file_are_never_joined(weightport, server, manners):
    weightport.refusal(*convert(server.add(PATH, File(BODY, cuts=[200_000, 0]))))
    assert gives(weightport, server.add(PATH, File(NEWER_BODY, **manners)), NEWER)


@pytest.mark.parametrize("framing", ["length", "chunked", "none"])
def test_a_cut_download_never_passes_for_a_whole_one(weightport, server, framing):
    url = server.add(PATH, File(BODY, cuts=[200_000], has_etag=False, framing=framing))
    # Where nothing marks the end of a response, only the reader can tell.
    assert ("truncated" if framing == "none" else "cut short") in weightport.refusal(*convert(url))
    assert gives(weightport, url, TENSORS)
    server.add(PATH, File(NEWER_BODY, cuts=[200_000], has_etag=False, framing=framing))
    weightport.refusal(*convert(url))
    server.stop()
    assert url in weightport.refusal(*convert(url))


def test_a_server_that_falls_silent(weightport, server):
    url = server.add(PATH, File(BODY, cuts=[1000], stalls=True))
    assert "timed out" in weightport.with_env(WEIGHTPORT_FETCH_TIMEOUT=1).refusal(*convert(url))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda n: n.name)
def test_an_interrupted_download_does_not_hinder_the_next(weightport, server, number):
    url = server.add(PATH, File(BODY, cuts=[1000], stalls=True))
    process = weightport.start(*convert(url))
    assert server.stalled.wait(PATIENCE)
    process.send_signal(number)
    assert wait_for(process).returncode == -number and listing() == []
    assert gives(weightport, url, TENSORS)


def test_runs_at_once_share_one_download(weightport, server):
    url = server.add(PATH, File(BODY))
    runs = [weightport.start("convert", url, f"{n}.npz", "--target", "as-is") for n in range(3)]
    assert [wait_for(run).returncode for run in runs] == [0, 0, 0]
    assert all(holds(f"{n}.npz", TENSORS) for n in range(3)) and server.statuses.count(200) == 1


@pytest.mark.parametrize("status", [403, 404, 500])
def test_an_error_status_is_named(weightport, server, status):
    message = weightport.refusal(*convert(server.add(PATH, status)))
    assert str(status) in message and PATH in message


def test_a_web_page_in_place_of_the_file(weightport, server):
    url = server.add(PATH, File(b"<!DOCTYPE html>\n<html><body>Sign in</body></html>"))
    assert "HTML" in weightport.refusal(*convert(url))


def index_of(shards):
    return File(json.dumps({"weight_map": shards}).encode())


def test_an_index_brings_its_shards(weightport, server):
    shards = {name: f"shard {number}.safetensors" for number, name in enumerate(TENSORS)}
    for name, shard in shards.items():
        server.add("/repo/" + shard.replace(" ", "%20"), File(safetensors.numpy.save({name: TENSORS[name]})))
    assert gives(weightport, server.add(PATH + ".index.json", index_of(shards)), TENSORS)


def test_an_index_cannot_name_a_file_outside_its_folder(weightport, server):
    url = server.add(PATH + ".index.json", index_of({"a": "../model.safetensors"}))
    assert "../model.safetensors" in weightport.refusal(*convert(url))
    assert len(server.requests) == 1


def test_the_token_goes_to_the_hub_alone(weightport, server, elsewhere):
    program = weightport.with_env(HF_ENDPOINT=server.url, HF_TOKEN="secret")
    server.add("/second", elsewhere.add("/blob", File(BODY)))
    assert gives(program, server.add(PATH, "/second"), TENSORS)
    assert gives(program, elsewhere.url + "/blob", TENSORS)
    assert server.seen("Authorization") == ["Bearer secret"] * 2
    assert elsewhere.seen("Authorization") == [None] * 2


def test_another_server_cannot_borrow_the_token_by_a_redirect(weightport, server, elsewhere):
    program = weightport.with_env(HF_ENDPOINT=server.url, HF_TOKEN="secret")
    assert gives(program, elsewhere.add(PATH, server.add(PATH, File(BODY))), TENSORS)
    assert server.seen("Authorization") == [None]


def test_without_an_endpoint_no_other_host_is_the_hub(weightport, server):
    assert gives(weightport.with_env(HF_TOKEN="secret"), server.add(PATH, File(BODY)), TENSORS)
    assert server.seen("Authorization") == [None]


def test_a_gated_model_asks_for_a_token(weightport, server):
    assert "HF_TOKEN" in weightport.with_env(HF_ENDPOINT=server.url).refusal(*convert(server.add(PATH, 401)))


@pytest.mark.parametrize("route", [File(BODY), 404], ids=["found", "missing"])
@pytest.mark.parametrize("output", [["out.npz"], ["--out-dir", "out"], ["one", "too many"]], ids=str)
def test_a_password_or_a_signature_is_never_shown(weightport, server, route, output):
    url = server.add(PATH, route).replace("://", "://me:secret@") + "?signature=secret"
    done = weightport.run("convert", url, *output, "--target", "as-is", "--json")
    assert done.stdout + done.stderr and "secret" not in done.stdout + done.stderr


def test_a_password_goes_to_its_own_server_alone(weightport, server, elsewhere):
    url = server.add(PATH, elsewhere.add("/blob", File(BODY))).replace("://", "://me:secret@")
    assert gives(weightport, url, TENSORS)
    assert server.seen("Authorization") == ["Basic " + base64.b64encode(b"me:secret").decode()]
    assert elsewhere.seen("Authorization") == [None]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl, to make a certificate")
def test_https_needs_a_certificate_that_is_trusted(weightport):
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=test"
    request += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"
    subprocess.run(request.split(), check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("certificate.pem", "key.pem")
    with FileServer(tls) as server:
        url = server.add(PATH, File(BODY))
        assert "SSL_CERT_FILE" in weightport.refusal(*convert(url))
        assert gives(weightport.with_env(SSL_CERT_FILE="certificate.pem"), url, TENSORS)


def test_without_the_helper_program(bare, server):
    assert "weightport-fetch" in bare.refusal(*convert(server.add(PATH, File(BODY))))
