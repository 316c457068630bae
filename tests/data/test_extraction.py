import cv2
import numpy as np
import pytest
from conftest import SAMPLE, find_part, iou, key_mask, load_by_colour, photo

from occlusion_anomaly import InputError
from occlusion_anomaly.data.datasets.records import annotation_region
from occlusion_anomaly.data.extraction.alignment import align
from occlusion_anomaly.data.extraction.cutouts import lift
from occlusion_anomaly.data.extraction.holes import without_false_holes
from occlusion_anomaly.data.extraction.segmenter import Prompt, Segmenter
from occlusion_anomaly.data.synthesis.backgrounds import empty_backgrounds
from occlusion_anomaly.io.images import read_image
from occlusion_anomaly.structures.boxes import OrientedBox
from occlusion_anomaly.structures.regions import Region

LOOKS = {
    "bright on dark": ((200, 200, 200), (50, 50, 50)),
    "dark on bright": ((50, 50, 50), (200, 200, 200)),
    "same brightness": ((60, 60, 200), (60, 130, 60)),
    "dark on dark": ((18, 18, 18), (60, 60, 60)),
}


@pytest.mark.parametrize("look", LOOKS)
def test_teeth_and_holes_stay_while_shadow_belt_edge_and_crumbs_go(look):
    mask = key_mask(25, (120, 110), (240, 200))
    image = photo(np.zeros_like(mask), floor=LOOKS[look][1]) * np.linspace(0.85, 1.1, 240)[:, None]
    image *= 1 - 0.35 * cv2.GaussianBlur(np.roll(mask, (6, 5), (0, 1)).astype(float), (0, 0), 4)[..., None]
    image[mask] = image[8:14] = image[170:174, 30:34] = LOOKS[look][0]
    found = find_part(image.clip(0, 255).astype(np.uint8))
    if look == "dark on dark":  # the shadow in the ring's hole is nearly as dark as the part, and is kept
        assert iou(found, mask) > 0.88
    else:
        assert iou(found, mask) > 0.93
        assert not found[125, 88]  # the ring's hole


def test_a_deep_shadow_between_teeth_is_left_out():
    mask = np.zeros((200, 300), bool)
    mask[70:110, 40:260] = True
    mask[110:122, 40:260] = np.arange(220) % 30 < 10
    shade = cv2.GaussianBlur(np.roll(mask, 14, 0).astype(float), (0, 0), 10)
    image = photo(np.zeros_like(mask), floor=(200, 200, 200)) * (1 - 0.5 * shade)[..., None]
    image[mask] = 60
    found = find_part(cv2.GaussianBlur(image, (0, 0), 1).astype(np.uint8))
    assert (found & ~mask)[110:].sum() < 150
    assert found[mask].mean() > 0.98


@pytest.mark.parametrize(("floor", "light"), [((90, 90, 90), 0.65), ((210, 210, 210), 0.5), ((110, 155, 195), 0.5)])
def test_a_hole_in_a_dark_part_stays_open_though_it_lies_in_shadow(floor, light):
    mask = np.zeros((160, 220), bool)
    mask[55:105, 30:190] = True
    image = photo(mask, (35, 35, 35), floor)
    cv2.circle(image, (60, 80), 7, np.multiply(floor, light), -1)
    cv2.circle(image, (100, 80), 7, (40, 40, 150), -1)  # paint
    image[78:82, 130:175] = np.multiply(floor, light)  # a streak of light
    assert find_part(cv2.GaussianBlur(image, (0, 0), 0.7))[80, [60, 100, 150]].tolist() == [False, True, True]


def test_a_marking_of_the_floors_colour_is_no_hole_unless_the_other_parts_have_it_too(tmp_path):
    for index in range(6):
        mask = np.zeros((160, 160), np.uint8)
        cv2.circle(mask, (80, 80), 60, 1, -1)
        cv2.circle(mask, (round(80 + 40 * np.cos(index)), round(80 + 40 * np.sin(index))), 7, 0, -1)
        image = photo(mask > 0, seed=index)
        if index < 2:
            cv2.circle(image, (80, 95), 7, (90, 90, 90), -1)
        cv2.imwrite(str(tmp_path / f"{index}.png"), image)
    for index, record in enumerate(load_by_colour(tmp_path).records):
        found = annotation_region(record, record["annotations"][0]).within((0, 0, record["width"], record["height"]))
        assert found[95, 80]
        assert not found[round(80 + 40 * np.sin(index)), round(80 + 40 * np.cos(index))]


def test_a_round_parts_highlight_is_filled_and_the_holes_that_turn_with_it_are_not():
    masks, places = [], []
    for angle in np.random.uniform(0, 2 * np.pi, 8):
        mask = cv2.circle(np.zeros((160, 160), np.uint8), (80, 80), 60, 1, -1)
        places.append(
            [(round(80 + reach * np.cos(angle)), round(80 + reach * np.sin(angle))) for reach in (-45, 0, 45)]
        )
        for centre in (*places[-1], (65, 62)):
            cv2.circle(mask, centre, 7, 0, -1)
        masks.append(Region(0, 0, mask > 0))
    for mask, holes in zip(without_false_holes(masks), places, strict=True):
        assert mask.pixels[62, 65]
        assert not any(mask.pixels[y, x] for x, y in holes)


def test_a_small_part_in_a_large_photo_keeps_its_detail():
    mask = key_mask(10, (1500, 700), (2400, 1600))
    assert iou(find_part(photo(mask)), mask) > 0.93


def test_a_real_fork_keeps_four_tines():
    mask = find_part(read_image(SAMPLE / "good/000.jpg"))
    row = mask[np.flatnonzero(mask.any(1))[0] + 20]
    assert np.count_nonzero(np.diff(row.astype(int)) == 1) == 4


def parts_of(masks):
    return [lift(photo(mask), Region(0, 0, mask).tight()) for mask in masks]


def test_aligned_angles_differ_as_the_photos_do():
    angles = np.random.uniform(0, 360, 9)
    found, shape = align(parts_of(map(key_mask, angles)))
    offsets = np.array([pose.angle for pose in found]) - angles
    assert np.abs((offsets - offsets[0] + 180) % 360 - 180).max() < 2.5
    assert shape.symmetry == 1
    assert shape.length == pytest.approx(100, abs=4)


@pytest.mark.parametrize(("corners", "squash", "symmetry"), [(4, 0.4, 2), (3, 1, 3), (4, 1, 4), (60, 1, 24)])
def test_symmetry(corners, squash, symmetry):
    def polygon(angle):
        turns = np.arange(corners) * 2 * np.pi / corners
        points = (np.cos(turns) + 1j * squash * np.sin(turns)) * 60 * np.exp(1j * angle) + 80 + 80j
        outline = (np.column_stack([points.real, points.imag]) * 16).astype(np.int32)
        return cv2.fillPoly(np.zeros((160, 160), np.uint8), [outline], 1, shift=4) > 0

    assert align(parts_of(map(polygon, np.random.uniform(0, 7, 8))))[1].symmetry == symmetry


def gear(teeth, angle, bright_side):
    """BGRA. One side is brighter, whether from the lamp or from paint."""
    places = np.arange(-80, 80) + 1j * np.arange(-80, 80)[:, None]
    mask = abs(places) < 50 + 14 * (np.cos(teeth * (np.angle(places) - angle)) > 0)
    brightness = 140 + 90 * np.tanh((places * np.exp(-1j * bright_side)).real / 20)
    return lift(np.dstack([brightness.astype(np.uint8)] * 3), Region(0, 0, mask).tight())


@pytest.mark.parametrize(("teeth", "symmetry"), [(5, 5), (6, 6), (7, 7), (14, 24), (23, 24)])
def test_paint_gives_a_part_a_direction_and_the_lamp_does_not(teeth, symmetry):
    angles = np.random.uniform(0, 2 * np.pi, 16)
    assert align([gear(teeth, angle, bright_side=1) for angle in angles])[1].symmetry == symmetry
    assert align([gear(teeth, angle, bright_side=angle) for angle in angles])[1].symmetry == 1


def test_an_emptied_floor_has_no_trace_of_the_part():
    mask = key_mask(30)
    floor = empty_backgrounds([photo(mask)], [mask], margin=5)[0]
    assert np.abs(floor.astype(int) - 90).max() < 15
    assert floor[mask].std() > 1  # it has the floor's grain


def test_other_photos_show_the_machine_under_a_part():
    machine = np.repeat(np.random.randint(256, size=(1, 40, 3), dtype=np.uint8), 160, 0).repeat(4, 1)
    masks = [key_mask(0, (80, y)) for y in (30, 130)]
    emptied = empty_backgrounds([np.where(mask[..., None], np.uint8(255), machine) for mask in masks], masks, margin=5)
    assert all(np.array_equal(each, machine) for each in emptied)


def test_the_segmenter_adds_a_side_that_lies_in_shade(segmenter):
    rod = np.zeros((240, 320), bool)
    rod[108:132, 40:280] = True
    image = photo(np.zeros_like(rod), floor=(60, 60, 60))
    image[108:132, 40:280] = np.interp(np.arange(24), (0, 5, 12, 16, 23), (150, 250, 90, 45, 25))[:, None, None]
    image = cv2.GaussianBlur(image, (0, 0), 0.7)
    assert iou(find_part(image), rod) < 0.7
    assert iou(find_part(image, segmenter), rod) > 0.88


def test_the_gaps_that_the_segmenter_fills_stay_open(segmenter):
    image = read_image(SAMPLE / "good/000.jpg")
    assert iou(find_part(image, segmenter), find_part(image)) > 0.97


def test_holes_in_deep_shadow_on_a_coloured_belt_are_open():
    image = photo(np.zeros((200, 200), bool), floor=(90, 140, 40))
    cv2.circle(image, (100, 100), 60, (160, 200, 250), -1)
    cv2.circle(image, (75, 100), 15, (22, 42, 8), -1)
    cv2.circle(image, (125, 100), 15, (20, 20, 20), -1)  # black print
    assert find_part(image)[100, [75, 100, 125]].tolist() == [False, True, True]


def test_a_part_that_fills_its_frame_is_found():
    mask = cv2.circle(np.zeros((200, 200), np.uint8), (100, 100), 100, 1, -1) > 0
    assert iou(find_part(photo(mask, floor=(240, 240, 240))), mask) > 0.97


def test_the_segmenters_files_are_checked(tmp_path):
    prompt = Prompt(Region(0, 0, photo(key_mask())), OrientedBox(80, 80, 0, 100, 30))
    with pytest.raises(InputError, match=r"config\.json: no such"):
        next(Segmenter(str(tmp_path))([prompt]))
    for name in ("config.json", "model.safetensors"):
        (tmp_path / name).write_text("text")
    with pytest.raises(InputError, match="not the files of a SAM"):
        next(Segmenter(str(tmp_path))([prompt]))
