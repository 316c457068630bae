"""The keys of a Detectron2 config that make up a `PostprocessingConfig`."""

from operator import attrgetter

import msgspec
from detectron2.config import CfgNode
from msgspec import structs

from ..errors import InputError
from ..postprocessing.config import DEFAULTS, PostprocessingConfig
from ..postprocessing.proposal_decoder import ProposalDecoder

#: The fields whose keys stand beside the module that they belong to. The others are under POSTPROCESSING.
KEYS_ELSEWHERE = {
    "proposal_thresh": "OCCLUSION_ANOMALY.PROPOSALS.SCORE_THRESH",
    "score_thresh": "MODEL.ROI_HEADS.SCORE_THRESH_TEST",
    "mask_nms_thresh": "OCCLUSION_ANOMALY.HEAD.MASK_NMS_THRESH",
}
FITTED = ("rule", "outlines", "surfaces")  # only a model folder has these whole


def default_keys() -> CfgNode:
    fields = structs.asdict(DEFAULTS)
    return CfgNode({name.upper(): value for name, value in fields.items() if name not in (*FITTED, *KEYS_ELSEWHERE)})


def postprocessing_from_config(cfg: CfgNode) -> PostprocessingConfig:
    node = cfg.OCCLUSION_ANOMALY
    fields = {key.lower(): value for key, value in node.POSTPROCESSING.items()}
    fields |= {name: attrgetter(key)(cfg) for name, key in KEYS_ELSEWHERE.items()}
    rule = structs.asdict(DEFAULTS.rule) | {key.lower(): value for key, value in node.VERDICT.items()}
    try:
        return msgspec.convert({**structs.asdict(DEFAULTS), **fields, "rule": rule}, PostprocessingConfig)
    except msgspec.ValidationError as error:
        raise InputError(f"a post-processing key of the config is wrong: {error}") from None


def without_postprocessing(cfg: CfgNode) -> CfgNode:
    """A copy for a model folder, whose ``model.json`` alone holds these values."""
    cfg = cfg.clone()
    for key in (*KEYS_ELSEWHERE.values(), "OCCLUSION_ANOMALY.VERDICT", "OCCLUSION_ANOMALY.POSTPROCESSING"):
        parent, _, name = key.rpartition(".")
        del attrgetter(parent)(cfg)[name]
    return cfg


def decoder_from_config(cfg: CfgNode) -> ProposalDecoder:
    parts, downscale = cfg.OCCLUSION_ANOMALY.PARTS, cfg.OCCLUSION_ANOMALY.PROPOSALS.DOWNSCALE
    if not parts.LENGTHS:
        raise InputError("OCCLUSION_ANOMALY.PARTS is empty: call occlusion_anomaly.data.measure_parts(cfg) first")
    return ProposalDecoder(parts.LENGTHS, parts.WIDTHS, parts.AREAS, parts.SYMMETRIES, downscale)
