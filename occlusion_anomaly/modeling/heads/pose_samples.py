"""The poses at which a head that judges upright crops is trained."""

import numpy as np
import torch
from detectron2.structures import Instances

from ...postprocessing.proposal_decoder import ANGLE_STEP, ProposalDecoder

NEGATIVES_PER_IMAGE = 1


def sample_poses(decoder: ProposalDecoder, proposals: np.ndarray, target: Instances) -> Instances:
    """Every part once, at a pose as inexact as the ``proposals`` (P, 4), and the first of those that are false.

    The samples have NumPy fields: ``poses``, and ``gt_index``, which is -1 for no part. ``target`` is on the CPU.
    """
    classes = target.gt_classes.numpy()
    length, _, period = decoder.class_table[:, classes]
    truth = target.gt_poses.numpy().copy()
    truth[:, 2] = truth[:, 2] % period * (period > ANGLE_STEP)
    spread = np.column_stack([0.015 * length, 0.015 * length, np.full_like(length, 2), 0 * length])
    poses = truth + torch.randn(truth.shape).numpy() * spread
    false = proposals
    if len(target) and len(proposals):
        distances = decoder.distances(proposals, truth, classes)
        nearest = distances.min(1, keepdims=True)
        owned = (distances == nearest) & (nearest < 1)
        use = owned.any(0) & (torch.rand(len(target)).numpy() < 0.7)
        poses[use] = proposals[owned.argmax(0)[use]]  # proposals come best first
        false = proposals[nearest[:, 0] > 1.1]
    poses[:, 3] = length
    false = false[:NEGATIVES_PER_IMAGE]
    index = np.concatenate([np.arange(len(target)), np.full(len(false), -1)])
    return Instances(target.image_size, poses=np.concatenate([poses, false]), gt_index=index)
