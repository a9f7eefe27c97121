"""A URL as the input. Every server is the test's own, on loopback."""

import base64
import shutil
import signal
import ssl
import subprocess
from pathlib import Path

import pytest
from downloads import BODY, PATH, TENSORS, cached, convert, gives, impatient
from file_server import File, FileServer
from program import PATIENCE, listing, wait_for
from samples import holds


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
    assert all(holds(f"{n}.npz", TENSORS) for n in range(3)) and server.statuses(PATH).count(200) == 1


@pytest.mark.parametrize("status", [403, 404, 500])
def test_an_error_status_is_named(weightport, server, status):
    message = impatient(weightport).refusal(*convert(server.add(PATH, status)))
    assert str(status) in message and PATH in message


def test_the_token_goes_to_the_hub_alone(weightport, server, elsewhere):
    program = weightport.with_env(HF_ENDPOINT=server.url, HF_TOKEN="secret")
    server.add("/second", elsewhere.add("/blob", File(BODY)))
    assert gives(program, server.add(PATH, "/second"), TENSORS)
    assert gives(program, elsewhere.url + "/blob", TENSORS)
    assert set(server.seen("Authorization")) == {"Bearer secret"}
    assert set(elsewhere.seen("Authorization")) == {None}


def test_another_server_cannot_borrow_the_token_by_a_redirect(weightport, server, elsewhere):
    program = weightport.with_env(HF_ENDPOINT=server.url, HF_TOKEN="secret")
    assert gives(program, elsewhere.add(PATH, server.add(PATH, File(BODY))), TENSORS)
    assert set(server.seen("Authorization")) == {None}


def test_without_an_endpoint_no_other_host_is_the_hub(weightport, server):
    assert gives(weightport.with_env(HF_TOKEN="secret"), server.add(PATH, File(BODY)), TENSORS)
    assert set(server.seen("Authorization")) == {None}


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
    assert set(server.seen("Authorization")) == {"Basic " + base64.b64encode(b"me:secret").decode()}
    assert elsewhere.seen("Authorization") == [None]


@pytest.mark.parametrize(
    "route",
    [[File(BODY), 503], "http://me:secret@/?secret", "ftp://me:secret@127.0.0.1/?secret", File(b"<html>")],
    ids=["busy", "malformed", "ftp", "page"],
)
def test_no_refusal_shows_a_password_or_a_signature(weightport, server, route):
    url = server.add(PATH, route).replace("://", "://me:secret@") + "?signature=secret"
    weightport.run("inspect", url)
    assert "secret" not in impatient(weightport).refusal(*convert(url))
    assert "secret" not in weightport.refusal(*convert(url.replace("model", "model-00001-of-00002")))
    assert not any(b"secret" in data for data in cached(weightport).values())


def test_a_proxys_password_is_never_shown(weightport, server):
    program = impatient(weightport).with_env(
        http_proxy="http://me:secret@127.0.0.1:port", no_proxy="", NO_PROXY=""
    )
    assert "secret" not in program.refusal(*convert(server.add(PATH, File(BODY))))


@pytest.fixture
def secure():
    """A server whose certificate is in trusted/."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl, to make a certificate")
    Path("trusted").mkdir()
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=test"
    request += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out trusted/one.pem"
    for command in (request, "openssl rehash trusted"):
        subprocess.run(command.split(), check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("trusted/one.pem", "key.pem")
    with FileServer(tls) as server:
        yield server


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("SSL_CERT_FILE", "trusted/one.pem"),
        ("CURL_CA_BUNDLE", "trusted/one.pem"),
        ("SSL_CERT_DIR", "trusted"),
    ],
)
def test_https_needs_a_certificate_that_is_trusted(weightport, secure, variable, value):
    url = secure.add(PATH, File(BODY))
    assert variable in weightport.refusal(*convert(url))
    assert gives(weightport.with_env(**{variable: value}), url, TENSORS)


def test_a_redirect_may_lead_to_https_but_not_away_from_it(weightport, server, secure):
    program = weightport.with_env(SSL_CERT_FILE="trusted/one.pem")
    message = program.refusal(*convert(secure.add("/down", server.add("/plain", File(BODY)) + "?secret")))
    assert "from https to http:" in message and "secret" not in message and server.requests == []
    assert gives(program, server.add("/up", secure.add(PATH, File(BODY))), TENSORS)


def test_without_the_helper_program(bare, server):
    assert "weightport-fetch" in bare.refusal(*convert(server.add(PATH, File(BODY))))
