import csv
import json
from io import BytesIO

import cv2
import numpy as np
import pytest
from PIL import Image

from occlusion_anomaly import InputError
from occlusion_anomaly.io.images import as_bgr, common_white_level, image_size, list_files, read_image
from occlusion_anomaly.io.model_folder import MANIFEST, new_model_folder
from occlusion_anomaly.io.results import results_writer
from occlusion_anomaly.io.sources import list_sources

BGR = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
SAVED_AS = {
    "plain.bmp": BGR,
    "16 bit.png": BGR * np.uint16(257),
    "12 bit.tif": np.rint(BGR / 255 * 4095).astype(np.uint16),
    "10 bit.png": np.rint(BGR / 255 * 1023).astype(np.uint16),
    "14 bit.tif": np.rint(BGR / 255 * 16383).astype(np.uint16),
    "hot pixel.png": np.where(
        np.arange(BGR.size).reshape(BGR.shape) == BGR.argmax(), 65535, np.rint(BGR / 255 * 4095)
    ).astype(np.uint16),
    "opaque ü.png": np.dstack([BGR, np.full((20, 30), 255, np.uint8)]),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_every_way_of_saving_gives_the_same_pixels(tmp_path, name):
    (tmp_path / name).write_bytes(cv2.imencode(name[-4:], SAVED_AS[name])[1])
    assert np.array_equal(read_image(tmp_path / name), BGR)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp", ".jpg"])
@pytest.mark.parametrize(("tag", "stored"), [(3, lambda a: a[::-1, ::-1]), (6, np.rot90), (2, np.fliplr)])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "CMYK"])
def test_exif_orientation(tmp_path, suffix, tag, stored, mode):
    mode = mode if (suffix, mode) in ((".tif", "RGBA"), (".png", "RGBA"), (".tif", "CMYK"), (".jpg", "CMYK")) else "RGB"
    image = cv2.resize(BGR[:2, :3], (48, 32), interpolation=cv2.INTER_NEAREST)
    exif = Image.Exif()
    exif[0x0112] = tag
    Image.fromarray(stored(image[..., ::-1])).convert(mode).save(
        tmp_path / f"a{suffix}", exif=exif, lossless=True, subsampling=0
    )
    assert np.abs(read_image(tmp_path / f"a{suffix}").astype(int) - image).max() < 8
    assert image_size(tmp_path / f"a{suffix}") == (48, 32)


def test_transparency_hides_what_is_under_it(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.dstack([BGR, np.zeros((20, 30), np.uint8)]))
    assert (read_image(tmp_path / "a.png") == 255).all()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".tif", ".webp"])
def test_a_file_cut_short_is_an_error_that_names_it(tmp_path, suffix):
    data, path = cv2.imencode(suffix, BGR)[1].tobytes(), tmp_path / f"short{suffix}"
    for length in (0, *np.random.randint(1, len(data) - 30, 15)):
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match="short"):
            read_image(path)


JPEG = cv2.imencode(".jpg", cv2.resize(BGR, (300, 200)))[1].tobytes()


@pytest.mark.parametrize("filler", [bytes, lambda count: b"\xff" * count, np.random.default_rng(0).bytes])
def test_a_jpeg_with_a_block_overwritten_is_an_error(tmp_path, filler):
    for start in np.random.randint(700, len(JPEG) - 4200, 10):
        (tmp_path / "a.jpg").write_bytes(JPEG[:start] + filler(4096) + JPEG[start + 4096 :])
        with pytest.raises(InputError, match=r"a\.jpg: the JPEG is damaged"):
            read_image(tmp_path / "a.jpg")


@pytest.mark.parametrize(
    "data",
    [
        JPEG + b"trailer",
        JPEG[:-2] + bytes(500) + JPEG[-2:],
        JPEG[:-2] + b"abcd" + JPEG[-2:],
        JPEG[:20] + b"ab" + JPEG[20:],
    ],
    ids=["trailer", "padding", "spare bytes", "odd header"],
)
def test_a_jpeg_as_cameras_pad_it_gives_the_same_pixels(tmp_path, data):
    (tmp_path / "a.jpg").write_bytes(data)
    assert np.array_equal(read_image(tmp_path / "a.jpg"), np.asarray(Image.open(BytesIO(JPEG)))[..., ::-1])


def test_a_raw_photo_is_listed_and_refused_though_it_has_a_preview(tmp_path):
    (tmp_path / "a.NEF").write_bytes(cv2.imencode(".tif", BGR)[1])
    (path,) = list_files(tmp_path)
    with pytest.raises(InputError, match="raw photos"):
        read_image(path)


def test_reading_does_not_depend_on_what_another_library_has_put_in_place_of_pillows_open(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "open", lambda *_: __import__("a_package_that_is_absent"))
    (tmp_path / "a.jpg").write_text("text")
    with pytest.raises(InputError, match="not an image"):
        read_image(tmp_path / "a.jpg")


def test_limits(tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    Image.new("L", (8, 8)).save(tmp_path / "pages.tif", save_all=True, append_images=[Image.new("L", (8, 8))])
    for name, cause in (("huge.png", "over the limit"), ("pages.tif", "several pages"), ("absent.png", "No such")):
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            read_image(tmp_path / name)
    for array in (np.zeros((3, 20, 30), np.uint8), np.zeros((0, 4)), np.full((4, 4), np.nan), np.full((4, 4), -1)):
        with pytest.raises(InputError):
            as_bgr(array)


def test_a_model_folder_appears_whole_or_not_at_all(tmp_path):
    def write(text, overwrite=False, fail=False):
        with new_model_folder(tmp_path / "model", overwrite) as folder:
            (folder / MANIFEST).write_text(text)
            if fail:
                raise KeyboardInterrupt

    write("first")
    with pytest.raises(InputError, match="already holds a model"):
        write("second")
    with pytest.raises(KeyboardInterrupt):
        write("second", overwrite=True, fail=True)
    assert (tmp_path / "model" / MANIFEST).read_text() == "first"
    write("third", overwrite=True)
    assert (tmp_path / "model" / MANIFEST).read_text() == "third"
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    (tmp_path / "model/notes.txt").touch()
    with pytest.raises(InputError, match=r"notes\.txt"):
        write("fourth", overwrite=True)


def test_a_model_that_loses_the_race_for_its_folder_is_kept(tmp_path):
    def write():
        with new_model_folder(tmp_path / "model") as folder:
            (folder / MANIFEST).write_text("ours")
            (tmp_path / "model").mkdir()
            (tmp_path / "model" / MANIFEST).write_text("theirs")

    with pytest.raises(InputError, match="left here"):
        write()
    assert sorted(path.read_text() for path in tmp_path.glob(f"*/{MANIFEST}")) == ["ours", "theirs"]


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    with results_writer(tmp_path) as writer:
        writer.add_entry("images", {"file_name": "=1+1,ü.jpg", "parts": []})
        writer.add_row({"file_name": "=1+1,ü.jpg"})
    with (tmp_path / "results.csv").open(encoding="utf-8-sig") as file:
        assert [row["file_name"] for row in csv.DictReader(file)] == ["'=1+1,ü.jpg"]
    assert json.loads((tmp_path / "results.json").read_text())["images"][0]["file_name"] == "=1+1,ü.jpg"


def test_sources_get_distinct_names(tmp_path):
    for name in ("a/1.JPG", "a/sub/2.png", "a/notes.txt", "b/1.JPG"):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).touch()
    names = [source.name for source in list_sources([tmp_path / "a", tmp_path / "b", "2"])]
    assert names == [str(tmp_path / "a/1.JPG"), "sub/2.png", str(tmp_path / "b/1.JPG"), "camera2"]


def test_a_models_white_level_keeps_a_dark_frame_dark(tmp_path):
    cv2.imwrite(str(tmp_path / "bright.png"), BGR * np.uint16(257))
    cv2.imwrite(str(tmp_path / "dark.png"), BGR * np.uint16(10))
    level = common_white_level(list_files(tmp_path))
    assert level == 65535
    assert read_image(tmp_path / "dark.png", level).max() == 10
    assert np.array_equal(read_image(tmp_path / "bright.png", 4095), BGR)  # and nothing is clipped


def test_palette_and_grey(tmp_path):
    Image.fromarray(BGR[..., 0]).save(tmp_path / "grey.webp", lossless=True)
    cv2.imwrite(str(tmp_path / "float.tif"), BGR[..., 0] / np.float32(255))
    assert np.array_equal(read_image(tmp_path / "float.tif"), BGR[..., [0, 0, 0]])
    palette = Image.fromarray(BGR[..., ::-1]).quantize(16)
    palette.save(tmp_path / "palette.png")
    assert np.array_equal(read_image(tmp_path / "grey.webp"), BGR[..., [0, 0, 0]])
    assert np.array_equal(read_image(tmp_path / "palette.png")[..., ::-1], palette.convert("RGB"))


def test_stray_files_are_skipped_and_linked_folders_are_not(tmp_path):
    for name in ("in/a.JPG", "in/._a.jpg", "in/Thumbs.db", "in/.cache/b.jpg", "elsewhere/部品.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "in/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    assert [path.name for path in list_files(tmp_path / "in")] == ["a.JPG", "部品.png"]
