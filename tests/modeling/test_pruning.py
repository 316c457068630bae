import pytest
import torch
import torchvision
from conftest import MODEL, OFFLINE, PILES
from safetensors.torch import save_file

from occlusion_anomaly import InputError
from occlusion_anomaly.config import config_file, load_config
from occlusion_anomaly.data import SceneMapper
from occlusion_anomaly.data.saved_library import read_library
from occlusion_anomaly.engine.timed_trainer import Budget, TimedTrainer
from occlusion_anomaly.io.images import read_image
from occlusion_anomaly.modeling import OcclusionAnomalyRCNN
from occlusion_anomaly.modeling.backbone import shallow_resnet
from occlusion_anomaly.modeling.pruning import most_telling, pruned
from occlusion_anomaly.modeling.weights import timm_weights


def test_copies_and_dead_channels_are_the_first_to_go():
    sources = torch.randn(4, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    features = torch.cat([0 * sources[:, :2], 3 * sources[:, :1], 2 * sources[:, :1], 0.1 * sources[:, 1:]], 1)
    assert most_telling(features, 3).tolist() == [2, 4, 5]
    assert most_telling(0 * features, 6).tolist() == list(range(6))


@pytest.mark.parametrize("blocks", [[1, 1, 1], [2, 1, 2]])
def test_a_pruned_network_gives_channels_of_the_wide_one_on_other_images(blocks):
    weights = timm_weights("timm://resnet18.a1_in1k")
    piles = torch.stack([torch.from_numpy(read_image(path)[160:480:2, 160:480:2].copy()) for path in PILES])
    seen, unseen = ((piles.permute(0, 3, 1, 2) - 116.0) / 58).split(8)
    wide, narrow = shallow_resnet(blocks), shallow_resnet(blocks, 0.5)
    wide.load_state_dict(weights, strict=False)
    narrow.load_state_dict(pruned(weights, blocks, 0.5, seen))
    with torch.no_grad():
        rows = [each(unseen)["res3"].transpose(0, 1).flatten(1) for each in (narrow, wide)]
    assert torch.corrcoef(torch.cat(rows)).nan_to_num()[:64, 64:].amax(1).median() > 0.75


def test_the_trainer_starts_both_narrow_networks_from_the_pretrained_filters(tmp_path, monkeypatch):
    monkeypatch.setattr("occlusion_anomaly.engine.starting_weights.IMAGES", 2)
    reference = torchvision.models.resnet18()
    save_file(reference.state_dict(), tmp_path / "model.safetensors")
    sources = ["MODEL.WEIGHTS", f"timm://{tmp_path}", "OCCLUSION_ANOMALY.HEAD.WEIGHTS", f"timm://{tmp_path}"]
    cfg = load_config(config_file("oriented_R_18_narrow.yaml"), [*OFFLINE, *sources, "SEED", 0])
    (library := read_library(MODEL / "library.npz")).write_measures(cfg)
    trainer = TimedTrainer(cfg, SceneMapper(cfg, library), Budget(1))
    trainer.load_starting_weights()
    for stem in (trainer.model.backbone.stem, trainer.model.anomaly_head.network.trunk[0]):
        same = (stem.conv1.weight[:, None] == reference.conv1.weight).flatten(2).all(2)
        assert same.sum(1).tolist() == [1] * 32


@pytest.mark.parametrize(("crop_pixels", "width"), [(26_000, 0.5), (60_000, 1)])
def test_a_part_that_fills_under_half_of_the_crops_pixels_gets_the_full_width(crop_pixels, width):
    cfg = load_config(config_file("oriented_R_18_narrow.yaml"), ["OCCLUSION_ANOMALY.SCENES.CROP_PIXELS", crop_pixels])
    read_library(MODEL / "library.npz").write_measures(cfg)
    assert width == cfg.OCCLUSION_ANOMALY.WIDTH


def test_an_rcnn_cannot_be_narrowed(instant_cfg):
    instant_cfg.OCCLUSION_ANOMALY.WIDTH = 0.5
    with pytest.raises(InputError, match="WIDTH"):
        OcclusionAnomalyRCNN(instant_cfg)
