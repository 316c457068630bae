import pytest
import torch
from conftest import INSTANT

from occlusion_anomaly.config import load_config
from occlusion_anomaly.engine.solver import build_optimizer
from occlusion_anomaly.engine.trainer import Trainer


@pytest.mark.parametrize("name", ["SGD", "AdamW", "Muon"])
def test_every_optimizer_clips_gradients(name):
    clipping = ["SOLVER.CLIP_GRADIENTS.ENABLED", True, "SOLVER.CLIP_GRADIENTS.CLIP_VALUE", 0.5]
    cfg = load_config(INSTANT, ["OCCLUSION_ANOMALY.SOLVER.OPTIMIZER", name, *clipping])
    model = torch.nn.Linear(2, 1)
    (100 * model(torch.ones(2))).backward()
    build_optimizer(cfg, model).step()
    assert model.weight.grad.tolist() == [[0.5, 0.5]]


def test_a_resumed_run_trains_at_the_rate_that_its_config_records(instant_cfg, tmp_path):
    instant_cfg.merge_from_list(["OUTPUT_DIR", str(tmp_path), "SOLVER.WARMUP_ITERS", 0, "SOLVER.BASE_LR", 0.01])
    state = Trainer(instant_cfg).state_dict()
    instant_cfg.SOLVER.BASE_LR = 0.002
    resumed = Trainer(instant_cfg)
    resumed.load_state_dict(state)
    rates = [resumed.optimizer.param_groups[0]["lr"]]
    resumed.optimizer.step()
    resumed.scheduler.step()
    assert [*rates, resumed.optimizer.param_groups[0]["lr"]] == pytest.approx([0.002, 0.002])
