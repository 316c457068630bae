import pytest
import torch
from conftest import INSTANT

from occlusion_anomaly.config import load_config
from occlusion_anomaly.engine.solver import build_optimizer


@pytest.mark.parametrize("name", ["SGD", "AdamW", "Muon"])
def test_every_optimizer_clips_gradients(name):
    clipping = ["SOLVER.CLIP_GRADIENTS.ENABLED", True, "SOLVER.CLIP_GRADIENTS.CLIP_VALUE", 0.5]
    cfg = load_config(INSTANT, ["OCCLUSION_ANOMALY.SOLVER.OPTIMIZER", name, *clipping])
    model = torch.nn.Linear(2, 1)
    (100 * model(torch.ones(2))).backward()
    build_optimizer(cfg, model).step()
    assert model.weight.grad.tolist() == [[0.5, 0.5]]
