"""What the tests of URLs share."""

import safetensors.numpy
from program import contents
from samples import holds, plain

TENSORS, NEWER = plain(elements=25_000), plain(elements=25_000, seed=1)
BODY, NEWER_BODY = safetensors.numpy.save(TENSORS), safetensors.numpy.save(NEWER)
PATH = "/repo/model.safetensors"
PAGE = b"<!DOCTYPE html>\n<html><body>Sign in</body></html>"
OLD_DATE, NEW_DATE = "Mon, 01 Jan 2024 00:00:00 GMT", "Wed, 01 Jan 2025 00:00:00 GMT"


def convert(url):
    return ("convert", url, "out.npz", "--target", "as-is", "--force")


def gives(program, url, tensors):
    program(*convert(url))
    return holds("out.npz", tensors)


def impatient(program):
    """The pauses between tries shrink with the timeout."""
    return program.with_env(WEIGHTPORT_FETCH_TIMEOUT=2)


def offline(program):
    return program.with_env(WEIGHTPORT_OFFLINE=1)


def cached(program):
    return contents(program.variables["XDG_CACHE_HOME"])
