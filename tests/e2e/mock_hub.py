"""A model hub on loopback, as huggingface_hub expects one. Large files are in a store on another port."""

import hashlib
import json
from urllib.parse import quote

from file_server import File, Reply

REPO, NAME = "me/net-0.5b", "hf://me/net-0.5b"
LARGE = (".safetensors", ".bin", ".gguf", ".onnx", ".ckpt", ".zip")


def entry_for(path, body):
    oid = hashlib.sha1(b"blob %d\0" % len(body) + body).hexdigest()
    entry = {"type": "file", "path": path, "size": len(body), "oid": oid}
    if path.endswith(LARGE):
        large = {"oid": hashlib.sha256(body).hexdigest(), "size": len(body), "pointerSize": 130}
        entry |= {"oid": "0" * 40, "lfs": large}
    return entry


def as_json(value, headers=None):
    return File(json.dumps(value).encode(), has_etag=False, headers=headers or {})


class Hub:
    def __init__(self, program, server, store):
        self.program = program.with_env(HF_ENDPOINT=server.url + "/", WEIGHTPORT_FETCH_TIMEOUT=10)
        self.server, self.store = server, store
        self.files = {}  # of the last commit, by path

    def publish(self, files, repo=REPO, revision="main", page=1000):
        """Takes the bodies by path, and returns the commit."""
        entries = [entry_for(path, body) for path, body in sorted(files.items())]
        commit = hashlib.sha1(json.dumps(entries).encode()).hexdigest()
        self.revision = f"/api/models/{repo}/revision/{quote(revision, safe='')}"
        self.tree = f"/api/models/{repo}/tree/{commit}"
        self.server.add(self.revision, as_json({"id": repo, "sha": commit}))
        for start in range(0, len(entries), page):
            following = f'<{self.server.url}{self.tree}?cursor={start + page}>; rel="next"'
            headers = {"Link": following} if start + page < len(entries) else {}
            query = f"?cursor={start}" if start else ""
            self.server.add(self.tree + query, as_json(entries[start : start + page], headers))
        for entry in entries:
            path, body = entry["path"], files[entry["path"]]
            address, headers = f"/{repo}/resolve/{commit}/{quote(path)}", {"X-Repo-Commit": commit}
            if "lfs" in entry:
                route = self.files[path] = File(body, has_etag=False, gives_excerpts=True)
                headers |= {"X-Linked-Etag": f'"{entry["lfs"]["oid"]}"', "X-Linked-Size": len(body)}
                stored = self.store.add(f"/{entry['lfs']['oid']}/{quote(path)}", route)
                self.server.add(address, Reply(302, headers | {"Location": stored}))
            else:
                self.files[path] = File(body, headers=headers | {"ETag": f'"{entry["oid"]}"'})
                self.server.add(address, self.files[path])
        return commit

    def downloads(self):
        """The paths of the large files that were sent whole, once for each time."""
        return sorted(path.split("/", 2)[2] for path, status in self.store.answers if status == 200)
