import selectors
import socket

from huggingface_hub import constants

from occlusion_anomaly.io.pretrained import pretrained_folder


def test_a_time_out_that_stands_for_never_does_not_fail_the_download(monkeypatch, tmp_path):
    def download(source, name):
        near, far = socket.socketpair()
        with near, far, selectors.DefaultSelector() as selector:
            selector.register(near, selectors.EVENT_WRITE)
            selector.select(constants.HF_HUB_ETAG_TIMEOUT)  # as the client waits for its connection
        return str(tmp_path / name)

    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert pretrained_folder("none/such", ["model.safetensors"], "--weights") == tmp_path
