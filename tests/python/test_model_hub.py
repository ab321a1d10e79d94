"""Downloads, from a local server that answers as the hub does."""

import concurrent.futures
import hashlib
import http.server
import json
import os
import threading

import huggingface_hub
import numpy as np
import pytest

import checkpoints
import stoker

NAME = "someone/tiny"
COMMIT = "c0ffee" * 6 + "c0de"
WEIGHTS = "model.safetensors"


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, status, headers=(), body=b""):
        self.send_response(status)
        for key, value in ({"Content-Length": len(body)} | dict(headers)).items():
            if value is not None:
                self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: self.server.bytes_per_reply])

    def do_GET(self):
        hub = self.server
        hub.requests.append((self.command, self.path, self.headers))
        if reply := hub.intercept(self):
            return self.reply(*reply)
        if not self.path.startswith(f"/{NAME}/resolve/"):
            return self.reply(404)
        name = self.path.split("/", 5)[5]
        if name not in hub.files:
            return self.reply(404, {"X-Repo-Commit": COMMIT, "X-Error-Code": "EntryNotFound"})

        content = hub.files[name]
        tag = f'"{hashlib.sha256(content).hexdigest()}"'
        headers = {"X-Repo-Commit": COMMIT, "ETag": tag} | hub.extra_headers
        if hub.storage and name == WEIGHTS:
            linked = {"X-Linked-ETag": tag, "X-Linked-Size": len(content), "ETag": "other"}
            return self.reply(302, headers | linked | {"Location": hub.storage.url + self.path})
        if "Range" in self.headers and hub.knows_ranges:
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
            return self.reply(206, headers, content[start:])
        return self.reply(200, headers, content)

    def do_HEAD(self):
        self.do_GET()


class Hub(http.server.ThreadingHTTPServer):
    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = files
        self.requests = []
        self.extra_headers = {}
        self.bytes_per_reply = None
        self.knows_ranges = True
        self.storage = None
        self.intercept = lambda request: None
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def downloads(self):
        return [path.split("/", 5)[5] for verb, path, _ in self.requests if verb == "GET"]


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    checkpoints.save(folder)
    checkpoints.save_numerals(folder)
    return folder


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home" / "hub"


@pytest.fixture
def hub(original, cache, monkeypatch):
    with Hub(files_in(original) | {"pytorch_model.bin": b"not needed"}) as server:
        for variable in list(os.environ):
            if variable.startswith(("HF_", "HUGGING", "TRANSFORMERS_OFFLINE")):
                monkeypatch.delenv(variable)
        monkeypatch.setenv("HF_HOME", str(cache.parent))
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        yield server


@pytest.fixture
def assert_loads(original):
    def check():
        actual, expected = (checkpoints.logits(stoker.Model(s), [1, 2]) for s in [NAME, original])
        np.testing.assert_array_equal(actual, expected)

    return check


def test_only_needed_files_come_and_only_once(hub, original, assert_loads):
    assert_loads()
    assert sorted(hub.downloads()) == sorted(files_in(original))
    hub.requests.clear()
    assert_loads()
    assert not hub.requests


def test_huggingface_hub_reads_our_cache(hub, cache):
    stoker.Model(NAME)
    path = huggingface_hub.hf_hub_download(NAME, WEIGHTS, cache_dir=cache, local_files_only=True)
    assert path == str(cache / "models--someone--tiny" / "snapshots" / COMMIT / WEIGHTS)
    report = huggingface_hub.scan_cache_dir(cache)
    assert [repository.nb_files for repository in report.repos] == [4]
    assert not report.warnings


def test_we_read_the_cache_of_huggingface_hub(hub, cache, assert_loads, monkeypatch):
    for name in ["config.json", WEIGHTS]:
        huggingface_hub.hf_hub_download(NAME, name, cache_dir=cache, endpoint=hub.url, token=False)
    hub.requests.clear()
    with monkeypatch.context() as offline:
        offline.setenv("HF_HUB_OFFLINE", "1")
        assert_loads()
    assert not hub.requests
    assert_loads()
    assert hub.downloads() == ["generation_config.json", "tokenizer.json"]


def test_shards(hub, tmp_path, assert_loads):
    checkpoints.random_model("llama2").save_pretrained(tmp_path / "shards", max_shard_size="200KB")
    hub.files = files_in(tmp_path / "shards")
    assert_loads()
    assert sorted(hub.downloads()) == sorted(hub.files)
    hub.requests.clear()
    assert_loads()
    assert not hub.requests


def test_one_gguf_file_of_a_repository(hub):
    hub.files["small/tiny.gguf"] = b"GGUF\x09\0\0\0"
    with pytest.raises(stoker.Error, match=r"small/tiny\.gguf: GGUF version 9"):
        stoker.Model(f"{NAME}/small/tiny.gguf")
    assert hub.downloads() == ["small/tiny.gguf"]


def test_a_download_goes_on_where_the_connection_broke(hub, assert_loads):
    hub.bytes_per_reply = 100_000
    assert_loads()
    ranges = [headers["Range"] for _, _, headers in hub.requests if "Range" in headers]
    assert ranges[:2] == ["bytes=100000-", "bytes=200000-"]


@pytest.mark.parametrize("knows_ranges", [True, False])
def test_a_broken_download_is_never_taken_for_whole(hub, cache, assert_loads, knows_ranges):
    hub.bytes_per_reply, hub.knows_ranges = 100_000, False
    with pytest.raises(stoker.Error, match=f"cannot download .*{WEIGHTS}"):
        stoker.Model(NAME)
    assert not list(cache.rglob(WEIGHTS))

    hub.bytes_per_reply, hub.knows_ranges = None, knows_ranges
    assert_loads()
    assert hub.requests[-1][2]["Range"] == "bytes=100000-"
    assert not list(cache.rglob("*.incomplete"))


def weights_get(*replies):
    """Answers the first downloads of the weights with `replies`. None lets one through."""
    waiting = list(replies)

    def intercept(request):
        wanted = request.command == "GET" and request.path.endswith(WEIGHTS)
        return waiting.pop(0) if wanted and waiting else None

    return intercept


@pytest.mark.parametrize(
    ("reply", "named"),
    [
        ((200, {"Content-Type": "text/html"}, b"<p>Please log in"), "a web page"),
        ((200, {}, b"Please log in"), "13 bytes"),
        ((206, {"Content-Range": "bytes 0-2/9"}, b"abc"), "the range 'bytes 0-2/9'"),
    ],
)
def test_another_body_does_not_become_part_of_a_file(hub, assert_loads, reply, named):
    hub.bytes_per_reply, hub.intercept = 100_000, weights_get(None, reply)
    with pytest.raises(stoker.Error, match=f"{WEIGHTS} sends {named} in place of a file"):
        stoker.Model(NAME)
    hub.requests.clear()
    assert_loads()
    assert hub.requests[1][2]["Range"] == "bytes=100000-"


def test_a_short_body_without_a_length_is_not_resumed(hub, assert_loads):
    hub.intercept = weights_get((200, {"Content-Length": None}, b"Please log in"))
    assert_loads()


def test_a_busy_hub_is_asked_again(hub, assert_loads):
    busy = (429, {"Retry-After": 0})
    hub.intercept = lambda request: busy
    with pytest.raises(stoker.Error, match="HTTP 429"):
        stoker.Model(NAME)
    hub.intercept = lambda request: busy if len(hub.requests) % 4 else None
    assert_loads()


def test_only_the_hub_itself_can_say_that_a_file_is_absent(hub):
    hub.intercept = lambda request: (404,) if request.path.endswith("/tokenizer.json") else None
    with pytest.raises(stoker.Error, match="has no tokenizer"):
        stoker.Model(NAME).decode([1])
    hub.intercept = lambda request: None
    assert stoker.Model(NAME).decode([1]) == "1 "


def test_a_revision_that_is_gone_is_named(hub):
    gone = (404, {"X-Error-Code": "RevisionNotFound"})
    hub.intercept = lambda request: gone if COMMIT in request.path else None
    with pytest.raises(stoker.Error, match=r"no longer has the cached revision.*refs/main"):
        stoker.Model(NAME)


def test_a_mistyped_file_is_not_blamed_on_the_token(hub):
    with pytest.raises(stoker.Error, match=r"on the hub has no typo\.gguf"):
        stoker.Model(f"{NAME}/typo.gguf")


def test_a_renamed_model_whose_storage_refuses_a_head(hub):
    def redirect(request):
        moved = (307, {"Location": request.path.replace("former/name", NAME)}, b"Moved")
        return moved if "former/name" in request.path else None

    hub.intercept = redirect
    with Hub(hub.files) as hub.storage:
        hub.storage.intercept = lambda request: (403,) if request.command == "HEAD" else None
        assert stoker.Model("former/name").decode([1]) == "1 "


def test_the_older_names_of_settings(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HUGGINGFACE_HUB_CACHE", str(tmp_path / "older"))
    monkeypatch.setenv("HUGGING_FACE_HUB_TOKEN", "made-up\r\n")
    monkeypatch.setenv("TRANSFORMERS_OFFLINE", "yes")
    with pytest.raises(stoker.Error, match="forbids a download"):
        stoker.Model(NAME)
    monkeypatch.delenv("TRANSFORMERS_OFFLINE")
    stoker.Model(NAME)
    assert list((tmp_path / "older").rglob(WEIGHTS))
    assert {headers["Authorization"] for *_, headers in hub.requests} == {"Bearer made-up"}


def test_the_token_can_be_held_back(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "made-up")
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    stoker.Model(NAME)
    assert {headers["Authorization"] for *_, headers in hub.requests} == {None}


def test_loads_at_the_same_time_share_each_download(hub):
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(stoker.Model, [NAME] * 3))
    assert hub.downloads().count(WEIGHTS) == 1


def test_the_token_goes_to_the_hub_but_not_to_its_storage(hub, assert_loads, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "made-up")
    with Hub(hub.files) as hub.storage:
        assert_loads()
    assert {headers["Authorization"] for *_, headers in hub.requests} == {"Bearer made-up"}
    assert [headers["Authorization"] for *_, headers in hub.storage.requests] == [None]


def test_offline_without_a_cached_model(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(stoker.Error, match="HF_HUB_OFFLINE"):
        stoker.Model(NAME)
    assert not hub.requests


def test_an_unknown_model_leaves_nothing_behind(hub, cache):
    with pytest.raises(stoker.Error, match=r"'someone/else' .*HTTP 404"):
        stoker.Model("someone/else")
    assert not cache.exists()


@pytest.mark.parametrize("source", ["../absent", "a/b/c", "absent.gguf", f"{NAME}/../x.gguf", ""])
def test_what_cannot_be_a_hub_name_is_not_asked_for(hub, source):
    with pytest.raises(stoker.Error, match="is not a file"):
        stoker.Model(source)
    assert not hub.requests


@pytest.mark.parametrize("header", ["ETag", "X-Repo-Commit"])
def test_a_reply_cannot_name_a_path(hub, cache, header):
    hub.extra_headers = {header: "../../outside"}
    with pytest.raises(stoker.Error, match="lacks a sound commit, etag or size"):
        stoker.Model(NAME)
    assert not cache.exists()


def test_an_index_cannot_name_a_file_outside(hub):
    del hub.files[WEIGHTS]
    hub.files[f"{WEIGHTS}.index.json"] = json.dumps({"weight_map": {"w": "../outside"}}).encode()
    with pytest.raises(stoker.Error, match="should be a file in the model's folder"):
        stoker.Model(NAME)
