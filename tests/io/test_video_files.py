import struct
import time
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from occlusion_anomaly import InputError
from occlusion_anomaly.io import video
from occlusion_anomaly.io.sources import list_sources

COUNT = 40
STRIP = cv2.resize(np.random.default_rng(0).integers(256, size=(6, 20, 3), dtype=np.uint8), (320, 96))
CODECS = {"mp4": "mpeg4", "mov": "h264", "mkv": "h264", "avi": "mpeg4", "mpg": "mpeg2video", "ts": "h264"}


def write(path, times=range(COUNT), audio_seconds=0, options=None):
    with av.open(str(path), "w", options=options) as file:
        stream = file.add_stream(CODECS[path.suffix[1:]], 25, width=128, height=96, gop_size=10, thread_count=1)
        sound = audio_seconds and file.add_stream("mp2", 32000, layout="mono")
        for index, pts in enumerate(times):
            frame = av.VideoFrame.from_ndarray(STRIP[:, 4 * index :][:, :128].copy(), "bgr24")
            frame.pts, frame.time_base = pts, Fraction(1, 25)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
        if sound:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 32000 * audio_seconds), np.int16), "s16", "mono")
            silence.sample_rate, silence.pts = 32000, 0
            file.mux(sound.encode(silence) + sound.encode())
    return path


def frames_of(location):
    (source,) = list_sources([location])
    assert not source.is_image
    return source.frames()


@pytest.mark.parametrize("suffix", CODECS)
@pytest.mark.parametrize(
    "how",
    [{}, {"audio_seconds": 4}, {"times": [*range(20), *range(20, 100, 4)]}],
    ids=["plain", "longer audio", "variable rate"],
)
def test_a_sound_file_gives_every_frame(tmp_path, suffix, how):
    frames = list(frames_of(write(tmp_path / f"a.{suffix}", **how)))
    assert [frame.number for frame in frames] == list(range(COUNT))
    assert np.abs(frames[-1].image.astype(int) - STRIP[:, 4 * (COUNT - 1) :][:, :128]).mean() < 12


def test_a_losslessly_trimmed_file_is_sound(tmp_path):
    data = bytearray(write(path := tmp_path / "a.mp4").read_bytes())
    ticks, entry = struct.unpack_from(">I", data, data.rindex(b"mdhd") + 16)[0], data.rindex(b"elst") + 12
    struct.pack_into(">Ii", data, entry, struct.unpack_from(">I", data, entry)[0] // 2, 13 * ticks // 25)
    path.write_bytes(data)
    assert len(list(frames_of(path))) == COUNT // 2


def test_a_file_is_turned_as_a_player_turns_it(tmp_path):
    data = bytearray(write(path := tmp_path / "a.mp4").read_bytes())
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, 0, 1 << 16, 0, -1 << 16, 0)  # a quarter turn clockwise
    path.write_bytes(data)
    assert np.abs(next(frames_of(path)).image.astype(int) - np.rot90(STRIP[:, :128], -1)).mean() < 12


@pytest.mark.parametrize("suffix", CODECS)
@pytest.mark.parametrize("share", [0.55, 0.7, 0.8])
def test_a_file_cut_short_is_an_error(tmp_path, suffix, share):
    path = write(tmp_path / f"a.{suffix}", options={"movflags": "faststart"} if suffix in ("mp4", "mov") else None)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=rf"a\.{suffix}: .*ends early"):
        list(frames_of(path))


def test_damage_in_the_middle_costs_only_the_frames_that_it_spoils(tmp_path):
    data = bytearray(write(path := tmp_path / "a.mp4").read_bytes())
    data[len(data) // 2 : len(data) // 2 + 300] = bytes(300)
    path.write_bytes(data)
    frames = []
    with pytest.raises(InputError, match="damaged"):
        frames.extend(frames_of(path))
    assert (frames[-1].number, 20 < len(frames) < COUNT) == (COUNT - 1, True)
    for frame in frames:
        assert np.abs(frame.image.astype(int) - STRIP[:, 4 * frame.number :][:, :128]).mean() < 12


def test_a_stream_is_a_camera_whose_password_is_never_shown(tmp_path, monkeypatch):
    path, url, opened, real = write(tmp_path / "a.ts"), "rtsp://line:se@cret@camera.invalid/a?key=secret", [], av.open
    monkeypatch.setattr(av, "open", lambda location, **_: opened.append(location) or real(str(path)))
    (source,) = list_sources([url])
    frames = source.frames()
    assert next(frames).image.shape == (96, 128, 3)
    with pytest.raises(InputError, match=r"^rtsp://camera\.invalid/a: the camera stopped$"):
        list(frames)
    assert (opened, "cret" in repr(source) + source.shown) == ([url], False)


def test_a_camera_may_take_longer_to_open_than_to_give_a_frame(monkeypatch):
    def slow(device, size):
        time.sleep(0.2)
        yield video.VideoFrame(STRIP, 0, 25)

    monkeypatch.setattr(video, "FRAME_TIMEOUT", 0.01)
    monkeypatch.setattr("occlusion_anomaly.io.sources.camera_frames", slow)
    assert next(frames_of("/dev/v4l/by-id/usb-camera-video-index0")).image is STRIP
