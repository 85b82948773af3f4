"""URLs and the Hugging Face Hub, against a server on the loopback interface."""

import functools
import hashlib
import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import huggingface_hub
import pytest
import safetensors.torch
import torch
from mmengine.runner import CheckpointLoader
from mmengine.runner import checkpoint as mmengine_checkpoint

from mmswin import load_backbone
from mmswin.checkpoint import schemes
from mmswin.checkpoint.download import cache_path, download
from mmswin.errors import CheckpointError
from tests.checkpoint.libraries import assert_same_state, ours, snapshot
from tests.checkpoint.test_refusals import MakesFolder
from tests.helpers import randomise

STATE = snapshot(ours())


def torch_bytes(state):
    torch.save(state, buffer := io.BytesIO())
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        body = self.server.files.get(self.path)
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Length", str(len(body or b"") + self.server.withheld))
        self.send_header("X-Repo-Commit", "c" * 40)
        if body is None:
            self.send_header(
                "X-Error-Code", "RepoNotFound" if "gone" in self.path else "EntryNotFound"
            )
        else:
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.end_headers()
        return body or b""

    def do_GET(self):
        self.server.fetched.append(self.path)
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.fetched, server.withheld = {}, [], 0
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    here = {"endpoint": server.url, "cache_dir": tmp_path / "hub", "token": False}
    fetch = functools.partial(huggingface_hub.hf_hub_download, **here)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fetch)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    yield server
    server.shutdown()
    server.server_close()


def test_a_url_is_fetched_once_with_progress(server, capsys):
    server.files["/swin.pth?raw=1"] = torch_bytes(STATE)
    url = f"{server.url}/swin.pth?raw=1"
    with ThreadPoolExecutor(4) as ranks:
        assert len(set(ranks.map(download, [url] * 4))) == 1
    assert_same_state(load_backbone(url).state_dict(), STATE)
    assert len(server.fetched) == 1
    assert "kB" in capsys.readouterr().err


def test_two_urls_with_one_file_name(server):
    states = {"/a/latest.pth": STATE, "/b/latest.pth": snapshot(ours(seed=1))}
    for path, state in states.items():
        server.files[path] = torch_bytes(state)
        assert_same_state(load_backbone(server.url + path).state_dict(), state)


def test_a_released_file_is_found_where_torch_keeps_it(server, tmp_path):
    url = "https://github.com/SwinTransformer/storage/releases/download/v1.0.0/swin_tiny.pth"
    assert cache_path(url) == tmp_path / "torch/hub/checkpoints/swin_tiny.pth"


@pytest.mark.parametrize(
    ("body", "withheld", "reason"),
    [
        (None, 0, r"404(.|\n)*local file, or model.backbone.init_cfg=None"),
        (torch_bytes(STATE), 100, "connection closed"),
        (b"<html>Sign in</html>", 0, "HTML"),
    ],
    ids=["absent", "cut off", "error page"],
)
def test_a_failed_download_is_not_cached(server, body, withheld, reason):
    server.files["/a.pth"], server.withheld = body, withheld
    backbone = ours(seed=9, pretrained=f"{server.url}/a.pth")
    with pytest.raises(CheckpointError, match=f"{server.url}/a.pth.*{reason}"):
        backbone.init_weights()
    server.files["/a.pth"], server.withheld = torch_bytes(STATE), 0
    backbone.init_weights()
    assert_same_state(backbone.state_dict(), STATE)


def seed_cache(tmp_path, name, content):
    (folder := tmp_path / "torch/hub/checkpoints").mkdir(parents=True, exist_ok=True)
    torch.save(content, folder / name)


@pytest.mark.parametrize("name", ["r50.pth", "resnet%2050-0676ba61.pth"])
def test_a_file_where_mmengine_keeps_it_is_not_fetched_again(server, tmp_path, name):
    seed_cache(tmp_path, name, {"copy": "seeded"})
    assert CheckpointLoader.load_checkpoint(f"{server.url}/x/{name}?a=1") == {"copy": "seeded"}
    assert server.fetched == []


@pytest.mark.parametrize("name", ["pytorch_model.bin", "epoch_12.pth", "best_mIoU_iter_8.pth"])
def test_a_generic_name_may_be_another_models_and_never_serves(server, tmp_path, name):
    seed_cache(tmp_path, name, {"copy": "seeded"})
    server.files[f"/a/{name}"] = torch_bytes({"copy": "served"})
    assert CheckpointLoader.load_checkpoint(f"{server.url}/a/{name}") == {"copy": "served"}
    with pytest.raises(CheckpointError, match="Could not download"):
        CheckpointLoader.load_checkpoint(f"{server.url}/b/{name}")


@pytest.mark.parametrize("body", [None, b"<html>Blocked</html>"])
def test_a_failed_download_says_where_to_put_the_file(server, body):
    server.files["/a.pth"] = body
    with pytest.raises(CheckpointError) as caught:
        load_backbone(f"{server.url}/a.pth")
    torch.save(STATE, str(caught.value).partition("put it at ")[2].removesuffix("."))
    assert_same_state(load_backbone(f"{server.url}/a.pth").state_dict(), STATE)


def test_a_damaged_cached_copy_is_named(server):
    server.files["/a.pth"] = torch_bytes(STATE)
    cached = download(f"{server.url}/a.pth")
    cached.write_bytes(cached.read_bytes()[:999])
    with pytest.raises(CheckpointError, match=f"{cached}.*truncated.*Delete the cached copy"):
        load_backbone(f"{server.url}/a.pth")


@pytest.mark.parametrize(
    ("source", "path"),
    [
        ("owner/swin", "main/model.safetensors"),
        ("hf-hub:owner/swin", "main/pytorch_model.bin"),
        ("hf://owner/swin@v2/runs/best.pth", "v2/runs/best.pth"),
    ],
)
def test_hub(server, source, path):
    write = safetensors.torch.save if path.endswith("safetensors") else torch_bytes
    server.files[f"/owner/swin/resolve/{path}"] = write(STATE)
    for _ in range(2):
        assert_same_state(load_backbone(source).state_dict(), STATE)
    assert sum(fetched.endswith(path) for fetched in server.fetched) == 1


def test_hub_config_and_cache_serve_offline(server, monkeypatch):
    config = json.dumps({"architecture": "swinv2_tiny_window16_256"}).encode()
    server.files["/owner/swin/resolve/main/config.json"] = config
    server.files["/owner/swin/resolve/main/pytorch_model.bin"] = torch_bytes(ours(2).state_dict())
    assert load_backbone("owner/swin").window_sizes == (16, 16, 16, 8)
    server.files.clear()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert load_backbone("owner/swin").window_sizes == (16, 16, 16, 8)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("owner/gone", "not a local path, and could not be fetched"),
        ("owner/empty", "no file named model.safetensors"),
        ("hf://swin", "not of the form"),
        ("weights/swin.pth", "does not exist"),
        ("existing/swin", "does not exist"),
    ],
)
def test_hub_mistakes(server, tmp_path, monkeypatch, source, reason):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "existing").mkdir()
    with pytest.raises(CheckpointError, match=reason):
        load_backbone(source)


@pytest.fixture
def marked(server, tmp_path, monkeypatch):
    """A file whose code would make the folder `ran`, and a local stand-in for each source."""
    weights = {f"backbone.{key}": value for key, value in STATE.items()}
    body = torch_bytes({"state_dict": weights, "extra": MakesFolder(tmp_path / "ran")})
    (file := tmp_path / "marked.pth").write_bytes(body)
    server.files["/marked.pth"] = body
    zoo = {"served": f"{server.url}/marked.pth"}
    monkeypatch.setattr(mmengine_checkpoint, "get_torchvision_models", lambda: zoo)
    monkeypatch.setattr(mmengine_checkpoint, "get_mmcls_models", lambda: zoo)
    (tmp_path / "open_mmlab.json").write_text(json.dumps({**zoo, "local": file.name}))
    monkeypatch.setenv("MMENGINE_HOME", str(tmp_path))
    bucket = SimpleNamespace(get=lambda name: body)
    monkeypatch.setattr(mmengine_checkpoint, "get_file_backend", lambda *_, **__: bucket)
    monkeypatch.setattr(CheckpointLoader, "_schemes", dict(CheckpointLoader._schemes))
    CheckpointLoader.register_scheme("vault://", lambda _, to: torch.load(file, weights_only=False))
    return tmp_path / "ran"


@pytest.mark.parametrize(
    "source",
    [
        *("torchvision://served", "modelzoo://served", "mmcls://served", "open-mmlab://served"),
        *("openmmlab://local", "s3://bucket/a.pth", "site.a:petrel://bucket/a.pth", "vault://a"),
    ],
)
def test_no_scheme_runs_a_files_code(marked, source, monkeypatch):
    plain_load = torch.load
    loaded = CheckpointLoader.load_checkpoint(source)["state_dict"]
    assert_same_state({key.removeprefix("backbone."): loaded[key] for key in loaded}, STATE)
    assert_same_state(load_backbone(source).state_dict(), STATE)
    assert not marked.exists()
    assert torch.load is plain_load

    monkeypatch.setattr(torch, "load", lambda f, *_, **__: plain_load(f, weights_only=False))
    schemes.loader_for(source)(source, "cpu")  # as it is on an older torch
    assert marked.exists()


def test_a_stock_backbone_takes_a_zoos_weights_without_their_code(server, tmp_path, monkeypatch):
    from mmdet.models import ResNet

    trained = randomise(ResNet(18, base_channels=4)).state_dict()
    server.files["/r.pth"] = torch_bytes(
        {"state_dict": trained, "x": MakesFolder(tmp_path / "ran")}
    )
    (tmp_path / "open_mmlab.json").write_text(json.dumps({"r": f"{server.url}/r.pth"}))
    monkeypatch.setenv("MMENGINE_HOME", str(tmp_path))
    start = {"type": "Pretrained", "checkpoint": "open-mmlab://r"}
    (backbone := ResNet(18, base_channels=4, init_cfg=start)).init_weights()
    assert_same_state(backbone.state_dict(), trained)
    assert not (tmp_path / "ran").exists()


def test_a_users_loader_for_paths_still_fetches_them(marked, tmp_path):
    def from_mirror(name, map_location):
        return torch.load(tmp_path / name, map_location, weights_only=False)

    CheckpointLoader.register_scheme("", from_mirror, force=True)
    assert "state_dict" in CheckpointLoader.load_checkpoint("marked.pth")
    assert not marked.exists()


@pytest.mark.parametrize("zoo", ["torchvision", "open-mmlab"])
def test_a_mistyped_zoo_name(marked, zoo):
    with pytest.raises(CheckpointError, match="Did you mean 'served'"):
        CheckpointLoader.load_checkpoint(f"{zoo}://serve")
