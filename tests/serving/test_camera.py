import threading
import time

import numpy as np
import pytest

from occlusion_anomaly import InputError
from occlusion_anomaly.io.sources import Source
from occlusion_anomaly.serving import camera as module


def test_a_live_camera_gives_no_frame_from_before_the_trigger_and_comes_back_after_a_loss(monkeypatch):
    plugged, stop = threading.Event(), threading.Event()

    class Capture:
        def __init__(self, _):
            pass

        def read(self):
            started = time.monotonic()
            time.sleep(0.02)
            return plugged.is_set(), np.array([started])

        get = release = lambda *_: 0

    monkeypatch.setattr("cv2.VideoCapture", Capture)
    monkeypatch.setattr(module, "RETRY_SECONDS", 0.01)
    camera = module.Camera(Source("camera0", 0), None, stop)
    try:
        for _ in range(2):
            with pytest.raises(InputError, match="camera"):
                camera.take(fresh=True)
            plugged.set()
            while camera.error:
                time.sleep(0.01)
            triggered = time.monotonic()
            assert camera.take(fresh=True)[0] >= triggered - 0.02
            plugged.clear()
            while not camera.error:
                time.sleep(0.01)
    finally:
        stop.set()
