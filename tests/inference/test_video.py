import csv
import signal
import threading
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest
from conftest import MODEL, PILES, SAMPLE, cli, config, results_in

from benchmarks.belt import score_on_belt, write_belt
from occlusion_anomaly import InputError, Part
from occlusion_anomaly.inference.inspector import FRAMES_AT_ONCE, Inspector
from occlusion_anomaly.inference.tracking.tracker import Tracker
from occlusion_anomaly.io.labels.load import load_labels
from occlusion_anomaly.io.sources import Source
from occlusion_anomaly.io.video import VideoWriter
from occlusion_anomaly.structures.regions import Region

FRAME = np.zeros((100, 300, 3), np.uint8)


def bar(x, rising=False, score=-1.0, visible=1.0):
    """A thin diagonal part. A rising and a falling one at the same x have the same box."""
    mask = cv2.line(np.zeros((60, 60), np.uint8), (0, 59 * rising), (59, 59 * (not rising)), 1, 7) > 0
    region = Region(x, 20, mask).clipped(300, 100)
    visible *= region.area / mask.sum()
    return Part(
        config(min_visible=0.5).rule.verdict(score, visible), score, None, "bar", 0, 0.9, 0, visible, region, (300, 100)
    )


def follow(frames):
    tracker, finished = Tracker(), []
    for number, parts in frames:
        finished += tracker.update([part for part in parts if part.region.area > 100], number, FRAME)[1]
    return finished, tracker.finish()


@pytest.mark.parametrize("speed", [-25, 9, 25])
def test_crossing_parts_keep_their_ids_on_a_belt_that_drops_frames(speed):
    def frame(number):
        start = (-60 if speed > 0 else 300) + speed * number
        parts = [bar(start, score=3), bar(start, rising=True), bar(start - np.sign(speed) * 110, rising=True)]
        return number, [parts[index] for index in np.random.permutation(3)]

    numbers = [number for number in range(560 // abs(speed)) if number % 5 != 3]
    finished, left = follow(map(frame, numbers))
    assert (sorted(part.verdict for part in finished), left) == (["defective", "good", "good"], [])


@pytest.mark.parametrize(
    ("views", "verdict"),
    [
        ([(-1, 0.3), (-1, 1), (-1, 0.3), (-1, 0.3)], "good"),
        ([(-1, 0.6), (4, 1), (-1, 0.6), (-1, 0.6)], "defective"),
        ([(-1, 1), (9, 1), (-1, 1)], "good"),
        ([(9, 1), (-1, 1)], "good"),
        ([(2, 1), (-1, 1), (2, 1)], "defective"),
        ([(-1, 0.3)] * 4, "hidden"),
    ],
)
def test_the_clearest_views_decide_and_one_noisy_frame_does_not(views, verdict):
    frames = [(number, [bar(50 + 5 * number, False, *view)]) for number, view in enumerate(views)]
    assert [part.verdict for part in follow(frames)[1]] == [verdict]


def test_a_part_that_vanishes_for_a_while_is_one_part_and_a_doubtful_flicker_is_counted():
    tracker = Tracker()
    for n in range(25):
        parts = [bar(10 + 4 * n)] * (not 5 < n < 15) + [replace(bar(200, True, 5), score=0.3)] * (n == 3)
        assert tracker.update(parts, n, FRAME)[1] == []
    assert [(part.first_frame, part.last_frame, part.views) for part in tracker.finish()] == [(0, 24, 16)]
    assert tracker.flickers == 1


def verdicts_of(frames):
    finished, left = follow(enumerate(frames))
    return [part.verdict for part in sorted(finished + left, key=lambda part: part.id)]


@pytest.mark.parametrize("views", [1, 3])
def test_a_part_that_shows_only_briefly_is_reported(views):
    assert verdicts_of([[]] * 20 + [[bar(100, score=4)]] * views + [[]] * 20) == ["defective"]


@pytest.mark.parametrize("pause", [0, 1, 5])
@pytest.mark.parametrize(("first", "second"), [(-2, 4), (4, -2)])
def test_a_part_that_is_put_where_another_lay_gets_its_own_verdict(pause, first, second):
    frames = [[bar(100, score=first)]] * 20 + [[]] * pause + [[bar(100, score=second)]] * 5
    assert verdicts_of(frames) == [bar(0, score=score).verdict for score in (first, second)]


def test_like_parts_in_a_reloaded_fixture_are_counted_each():
    assert verdicts_of(([[bar(100)]] * 6 + [[]] * 4) * 3) == ["good"] * 3


def test_a_defect_that_shows_in_only_one_stretch_of_the_belt_rejects_its_part():
    assert verdicts_of([[bar(10 * n, score=4 if 8 <= n < 12 else -2)] for n in range(22)]) == ["defective"]


BELTS = {
    "fast": [130] * 12,
    "indexing": ([0] * 6 + [40, 110, 40]) * 8,
    "backing up": [20] * 30 + [0] * 3 + [-20] * 14 + [0] * 3 + [20] * 60,
}


@pytest.mark.parametrize("steps", BELTS)
@pytest.mark.parametrize("seed", range(4))
def test_every_part_is_counted_once_however_the_belt_moves(steps, seed):
    random = np.random.default_rng(seed)
    places, rising = -np.cumsum(random.integers(35, 110, 14)) + 300, random.random(14) < 0.5
    scores, lanes = random.choice([-2, 4], 14), random.integers(0, 40, 14)

    def frame(offset):
        parts = (bar(int(x + offset), *each) for x, *each in zip(places, rising, scores, strict=True))
        return [replace(p, region=replace(p.region, y=int(y))) for p, y in zip(parts, lanes, strict=True)]

    found = verdicts_of(map(frame, np.cumsum([0, *BELTS[steps]])))
    assert sorted(found) == sorted(bar(0, score=score).verdict for score in scores)


def test_a_lone_part_that_backs_into_view_is_not_counted_again():
    places = [*range(100, 400, 15), *range(400, 150, -15), *range(150, 400, 15)]
    assert verdicts_of([bar(x)] for x in places) == ["good"]


def test_a_belt_that_cannot_be_followed_is_an_error_and_its_parts_are_still_reported(tmp_path, inspector):
    with closing(VideoWriter(tmp_path / "a.mp4")) as video:
        for path in PILES[:5]:
            video.write(cv2.imread(str(path)), 25)
    assert cli("inspect", MODEL, tmp_path / "a.mp4", "--out", tmp_path) == 1
    results = results_in(tmp_path)
    assert ["too far" in each["error"] for each in results["images"] if "error" in each] == [True]
    assert len(results["tracks"]) >= 0.9 * sum(len(each["parts"]) for each in results["images"])
    with pytest.raises(InputError, match="too far"):
        list(inspector.track(tmp_path / "a.mp4"))


def test_each_part_on_a_belt_gets_one_row(tmp_path, inspector):
    records = load_labels(SAMPLE / "piles/labels.json").records[:3]
    frames = write_belt(records, tmp_path / "belt.mp4")
    assert cli("inspect", MODEL, tmp_path / "belt.mp4", "--out", tmp_path, "--video") == 0
    results = results_in(tmp_path)
    metrics = score_on_belt(records, results["tracks"])
    assert metrics["found"] >= 0.9
    assert metrics["spurious"] <= 0.1
    with (tmp_path / "results.csv").open(encoding="utf-8-sig") as file:
        assert [int(row["part"]) for row in csv.DictReader(file)] == [track["part"] for track in results["tracks"]]
    drawn = cv2.VideoCapture(str(tmp_path / "drawn/00000_belt.mp4"))
    assert drawn.get(cv2.CAP_PROP_FRAME_COUNT) == len(results["images"]) == frames
    assert [part.to_json() for part in inspector.track(tmp_path / "belt.mp4")] == results["tracks"]


def test_a_file_that_is_no_video_is_an_error(tmp_path, inspector):
    (tmp_path / "a.mp4").write_text("text")
    assert cli("inspect", MODEL, tmp_path / "a.mp4", "--out", tmp_path) == 1
    assert "not a video" in results_in(tmp_path)["images"][0]["error"]
    with pytest.raises(InputError, match="not a video"):
        list(inspector.track(tmp_path / "a.mp4"))


@pytest.fixture
def camera(monkeypatch, pile):
    """Gives one frame, then four more at once when ``go`` is set, then stops."""

    class Camera:
        go, released, given, asked = threading.Event(), threading.Event(), 0, {}

        def set(self, key, value):
            self.asked[key] = value

        def read(self):
            self.given += 1
            assert self.given == 1 or self.go.wait(10)
            return self.given <= 5, pile

        def get(self, _):
            return 25

        def release(self):
            self.released.set()

    monkeypatch.setattr(cv2, "VideoCapture", lambda _: Camera())
    return Camera


def test_a_camera_that_runs_ahead_drops_frames_and_one_that_stops_is_an_error(camera):
    frames = Source("camera0", 0).frames((1280, 960))
    assert next(frames).number == 0
    camera.go.set()
    assert camera.released.wait(10)
    assert (next(frames).dropped, camera.asked) == (3, {cv2.CAP_PROP_FRAME_WIDTH: 1280, cv2.CAP_PROP_FRAME_HEIGHT: 960})
    with pytest.raises(InputError, match="the camera stopped"):
        next(frames)


def test_a_cameras_verdict_does_not_wait_for_its_next_frame(camera):
    source = Source("camera0", 0)
    step = next(Inspector(MODEL).inspect_video(source, source.frames()))
    assert step.result.parts
    assert not camera.released.is_set()
    camera.go.set()


def test_inspect_keeps_a_stopped_cameras_parts_and_counts_its_dropped_frames(camera, tmp_path, capsys):
    camera.go.set()
    assert cli("inspect", MODEL, 0, "--out", tmp_path) == 1
    *frames, failure = results_in(tmp_path)["images"]
    assert failure["error"] == "the camera stopped"
    assert len(results_in(tmp_path)["tracks"]) == len(frames[0]["parts"])
    assert f"{5 - len(frames)} frames came too fast" in capsys.readouterr().out


@pytest.mark.parametrize(("at", "status"), [(PILES[1].name, 130), ("camera0#", 0)])
def test_ctrl_c_is_a_normal_end_only_once_the_files_are_judged(camera, tmp_path, monkeypatch, at, status):
    def inspect(self, name, image, original=Inspector.judge):
        if name.startswith(at):
            signal.raise_signal(signal.SIGINT)
        return original(self, name, image)

    monkeypatch.setattr(Inspector, "judge", inspect)
    camera.go.set()
    assert cli("inspect", MODEL, *PILES[:9], 0, "--out", tmp_path) == status
    assert len(results_in(tmp_path)["images"]) in (range(2, 2 + FRAMES_AT_ONCE + 2) if status else [10])


@pytest.mark.parametrize(("x", "parts"), [(265, 0), (150, 1)])
def test_a_doubtful_glimpse_at_the_edge_of_a_fast_belt_is_no_further_part(x, parts):
    frames = [[bar(20 + 80 * n - 240 * k) for k in range(4)] for n in range(8)]
    frames[4].append(replace(bar(x, True, 5), score=0.3))
    plain = len(verdicts_of([each[:4] for each in frames]))
    assert len(verdicts_of(frames)) == plain + parts
