"""The real command on loopback, with a real HTTP client and a real Modbus client. A video file is the camera."""

import json
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import av
import cv2
import pytest
import requests
from conftest import MODEL, PILES, SAMPLE, cli, results_in
from pymodbus.client import ModbusTcpClient
from pymodbus.exceptions import ModbusException

from occlusion_anomaly.io.labels.load import load_labels

GOOD = SAMPLE / "good/007.jpg"
READY, BUSY, VALID, OK, NG, ERROR = (1 << place for place in range(6))
TOKEN = "a-token-of-some-length"
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from occlusion_anomaly.cli import main; sys.exit(main())"


def until(condition, seconds=60):
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end
        time.sleep(0.02)
    return value


class Server:
    def __init__(self, process, url, modbus_port):
        self.process, self.url, self.modbus_port = process, url, modbus_port
        self.http, self.plc = requests.Session(), ModbusTcpClient("127.0.0.1", port=modbus_port, retries=0)
        self.http.trust_env = False

    def get(self, path, **options):
        return self.http.get(self.url + path, timeout=60, **options)

    def post(self, data=b"", path="/inspect", **options):
        return self.http.post(self.url + path, data, timeout=60, **options)

    def registers(self):
        status, _, *others = self.plc.read_input_registers(0, count=17).registers
        return [status & 63, *others]

    def trigger(self):
        self.plc.write_coil(0, True)
        self.plc.write_coil(0, False)
        return until(lambda: (values := self.registers())[0] & VALID and values)

    def acknowledge(self):
        self.plc.write_coil(1, True)
        self.plc.write_coil(1, False)

    def raw(self, data, port=None):
        with socket.create_connection(("127.0.0.1", port or int(self.url.rpartition(":")[2])), 20) as connection:
            connection.sendall(data)
            return connection.recv(1000)


@contextmanager
def serving(model, out, *options):
    with socket.create_server(("127.0.0.1", 0)) as free:
        modbus_port = free.getsockname()[1]
    arguments = ["serve", model, "--out", out, "--port", 0, "--modbus-port", modbus_port, *options]
    log = out.with_suffix(".log")
    with log.open("w") as file:
        process = subprocess.Popen([sys.executable, "-c", WITHOUT_TORCH, *map(str, arguments)], stderr=file)
    try:
        until(lambda: "Serving on" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        server = Server(process, re.search(r"http://\S+", log.read_text())[0], modbus_port)
        yield server
        server.plc.close()
        process.terminate()
        assert process.wait(60) == 0, log.read_text()
    finally:
        process.kill()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(MODEL, tmp_path_factory.mktemp("served") / "out") as running:
        yield running


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """A good fork, a pile with defects, and a black frame."""
    path = tmp_path_factory.mktemp("camera") / "line.mkv"
    single = cv2.imread(str(GOOD))
    single = cv2.copyMakeBorder(single, 0, 640 - len(single), 0, 640 - single.shape[1], cv2.BORDER_REPLICATE)
    with av.open(str(path), "w") as file:
        stream = file.add_stream("ffv1", 5, width=640, height=640, pix_fmt="bgr0")
        for image in (single, cv2.imread(str(PILES[0])), 0 * single):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        file.mux(stream.encode())
    return path


def test_an_upload_gets_the_inspectors_entry_and_shows_on_the_live_page(server, inspector, page):
    answer = server.post(PILES[0].read_bytes(), params={"name": "<b>pile"}).json()
    assert answer["parts"] == json.loads(json.dumps(inspector(PILES[0]).to_json()["parts"]))
    assert 'occlusion_anomaly_frames_total{result="ng"} 1.0' in server.get("/metrics").text
    page.goto(server.url)
    page.locator("#rejects img").first.wait_for()
    page.locator("#frame").wait_for()
    assert (page.inner_text("#summary"), page.inner_text("#ng")) == ("NG: <b>pile", "1")
    assert "light" in page.inner_text("#drift")
    page.goto(server.url + "/docs")
    assert "POST /inspect" in page.inner_text("body")
    assert (answer["ok"], server.post(GOOD.read_bytes()).json()["ok"]) == (False, True)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not an image"),
        (PILES[0].read_bytes()[:9000], "truncated"),
        (b"P5 30000 30000 255 ", "over the limit"),
        (b"P5 400 400 255 " + bytes(160_000), "darker"),
    ],
    ids=["empty", "cut off", "huge", "black"],
)
def test_a_bad_upload_is_refused_with_its_cause(server, body, cause):
    answer = server.post(body)
    assert (answer.status_code, cause in answer.json()["error"], answer.json()["ok"]) == (422, True, False)
    assert server.get("/health").status_code == 200


def test_a_large_body_a_form_and_a_full_queue_are_refused_at_once(server):
    head = b"POST /inspect HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    assert b" 413 " in server.raw(head % 10**9)
    assert server.post({}, files={"image": b"x"}).status_code == 415
    stalled = [socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2]))) for _ in range(12)]
    for each in stalled:
        each.sendall(head % 100)
    assert b" 429 " in select.select(stalled, [], [], 30)[0][0].recv(100)
    for each in stalled:
        each.close()
    until(lambda: server.post().status_code == 422)


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "http://shop.test"}, {"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}, {"Host": "shop.test"}],
)
def test_a_page_from_elsewhere_cannot_use_it(server, headers):
    assert [server.post(path=path, headers=headers).status_code for path in ("/inspect", "/trigger")] == [403, 403]


def test_http_sent_to_the_modbus_port_triggers_nothing(server):
    write_trigger = bytes.fromhex("000100000006 01 05 0000 ff00")
    assert server.raw(b"POST / HTTP/1.1\r\n\r\n" + write_trigger, server.modbus_port) == b""
    assert server.registers()[:3] == [NG | ERROR, 0, 3]  # it has no camera


def test_the_handshake_from_a_good_part_to_a_lost_camera_and_a_restart(video, inspector, tmp_path):
    model = shutil.copytree(MODEL, tmp_path / "model")
    (model / "model.json").write_text(
        json.dumps(json.loads((model / "model.json").read_text()) | {"mm_per_pixel": 0.6})
    )
    with serving(model, tmp_path / "out", "--camera", video) as line:
        assert line.registers() == [READY] + [0] * 15
        beat = line.plc.read_holding_registers(1).registers
        assert line.trigger()[:9] == [VALID | OK, 1, 0, 1, 1, 0, 0, 0, 1]
        assert line.plc.read_discrete_inputs(0, count=6).bits[:6] == [False, False, True, True, False, False]
        assert line.trigger() == [VALID | NG | ERROR, 2, 4] + [0] * 13  # the OK was not acknowledged, and is gone
        line.acknowledge()
        assert line.registers() == [READY, 2] + [0] * 14

        status, number, error, parts, *_, x, y, angle, x_high, x_low, _, _ = line.trigger()
        expected = inspector(PILES[0]).parts
        (first,) = (part for part in expected if part.pick_order == 0)
        assert (status, number, error, parts, [x, y]) == (VALID | NG, 3, 0, len(expected), first.pick_point)
        assert (angle / 10, x_high * 65536 + x_low) == pytest.approx((first.angle, 600 * (x + 0.5)), abs=0.1)
        for code in (1, 3):  # the black frame, then none
            line.acknowledge()
            assert line.trigger()[:3:2] == [VALID | NG | ERROR, code]
        line.acknowledge()
        assert (line.registers()[0], line.get("/health").json()["camera_error"]) == (NG | ERROR, True)
        assert line.plc.write_register(0, OK).isError()
        until(lambda: line.plc.read_holding_registers(1).registers != beat)
    first_run = results_in(tmp_path / "out")
    assert ([image["ok"] for image in first_run["images"]], first_run["finished"]) == (
        [True, False, False, False],
        True,
    )
    assert inspector(tmp_path / "out" / first_run["images"][1]["kept_as"]).parts
    assert len(list((tmp_path / "out/kept_frames").iterdir())) == 2

    with serving(model, tmp_path / "out", "--camera", video, "--timeout", 0.001) as line:
        assert line.registers() == [READY] + [0] * 15
        assert line.trigger()[:3] == [VALID | NG | ERROR, 1, 2]
        until(lambda: line.get("/status").json()["frames"]["ok"])
        assert line.registers()[:3] == [VALID | NG | ERROR, 1, 2]  # the late OK is not shown
    assert results_in(next((tmp_path / "out/earlier").iterdir())) == first_run


def test_a_token_a_changed_model_and_sigterm(video, tmp_path):
    model = shutil.copytree(MODEL, tmp_path / "model")
    (tmp_path / "token").write_text(TOKEN + "\r\n", "utf-8-sig")
    options = ["--token-file", tmp_path / "token", "--modbus-clients", "127.0.0.2", "--keep-mb", 0.15]
    with serving(model, tmp_path / "out", *options, "--camera", video, "--mode", "continuous") as line:
        assert (line.post().status_code, line.get("/").status_code, line.get("/health").status_code) == (401, 401, 200)
        assert line.get("/", auth=("", TOKEN)).status_code == 200
        line.http.headers["Authorization"] = f"Bearer {TOKEN}"
        with pytest.raises((ModbusException, OSError)):
            line.registers()
        until(lambda: line.get("/status").json()["frames"] == {"ok": 1, "ng": 1, "error": 2})

        manifest = json.loads((model / "model.json").read_text())
        (model / "model.json").write_text("{")
        assert "model.json" in until(lambda: line.get("/status").json()["model_error"])
        assert line.post(GOOD.read_bytes()).json()["ok"]
        manifest["postprocessing"]["rule"]["threshold"] = -50
        (model / "model.json").write_text(json.dumps(manifest))
        until(lambda: not line.get("/health").json()["model_error"])
        assert not line.post(GOOD.read_bytes()).json()["ok"]

        with ThreadPoolExecutor() as pool:
            answers = [pool.submit(line.post, PILES[1].read_bytes()) for _ in range(4)]
            until(lambda: any(each.done() for each in answers))
            line.process.send_signal(signal.SIGTERM)
        assert [each.result().status_code for each in answers] == [200] * 4
        line.process.wait(60)
    assert len(results_in(tmp_path / "out")["images"]) == 10
    assert 0 < sum(path.stat().st_size for path in (tmp_path / "out/kept_frames").iterdir()) <= 150_000


def test_a_shifts_report_saves_corrections_that_find_their_frames(page, tmp_path):
    with serving(MODEL, tmp_path / "out") as line:
        line.post(PILES[0].read_bytes())
    page.goto(((tmp_path / "out").rename(tmp_path / "night shift") / "report.html").as_uri())
    page.get_by_text("Review parts").click()
    page.get_by_text("Good (G)").click()
    page.keyboard.press("Escape")
    with page.expect_download() as download:
        page.get_by_text("Save corrections (1)").click()
    download.value.save_as(tmp_path / "a/b/corrections.json")
    (record,) = load_labels(tmp_path / "a/b/corrections.json").records
    assert Path(record["file_name"]).read_bytes() == PILES[0].read_bytes()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--host", "0.0.0.0"], "needs a token"),
        (["--host", "0.0.0.0", "--token-file", "token", "--modbus-port", 0], "needs --modbus-clients"),
        (["--token-file", __file__], "a token is"),
        (["--camera", GOOD], "not a camera"),
    ],
)
def test_an_unsafe_or_wrong_call_starts_nothing(tmp_path, monkeypatch, capsys, options, cause):
    monkeypatch.chdir(tmp_path)
    Path("token").write_text(TOKEN)
    assert cli("serve", "no model", "--out", "out", *options) == 2
    assert (cause in capsys.readouterr().err, Path("out").exists()) == (True, False)
