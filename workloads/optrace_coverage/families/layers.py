"""Normalisation, losses, embeddings, dropout and fused optimizers."""

from __future__ import annotations

import torch

from optrace_coverage import make
from optrace_coverage.families.registry import Given, aten, each, family, named


@family(r"(?!quantized).*batch_norm.*", "instance_norm")
def batch_norm(op: str, side: int, real: torch.dtype) -> Given:
    given = each("input grad_out grad_output", lambda: make.uniform([2, side, 3, 3], real))
    given |= each(
        "weight bias running_mean running_var save_mean save_var save_var_transform save_invstd "
        "mean invstd sum_dy sum_dy_xmu",
        lambda: make.uniform([side], real),
    )
    given |= each(
        "training train update cudnn_enabled use_input_stats input_g weight_g bias_g", lambda: True
    )
    given |= each("reserve reserveSpace reservedSpace", lambda: make.empty([0], torch.uint8))
    given |= named("momentum,exponential_average_factor eps,epsilon impl_index", [0.1, 1e-5, 0])
    given |= {"output_mask": [True] * 3, "count:Tensor": make.values([18], torch.int32)}
    if "gather_stats" in op:  # from two replicas
        given |= each("mean invstd", lambda: make.uniform([2, side], real))
        given |= {"count": 18, "counts": make.values([18, 18], real)}
    return given


@family(r"(native_)?layer_norm.*", r"(_fused_)?rms_norm.*")
def layer_norm(op: str, side: int, real: torch.dtype) -> Given:
    given = each("input grad_out", lambda: make.uniform([3, side], real))
    given |= each("weight bias", lambda: make.uniform([side], real))
    given |= each("mean rstd", lambda: make.uniform([3, 1], real))
    mask = [True] * (2 if "rms" in op else 3)
    return given | {"normalized_shape": [side], "eps": 1e-5, "output_mask": mask}


@family(r"(native_)?group_norm.*")
def group_norm(_op: str, side: int, real: torch.dtype) -> Given:
    given = each("input grad_out", lambda: make.uniform([3, 4, side], real))
    given |= each("weight bias", lambda: make.uniform([4], real))
    given |= each("mean rstd", lambda: make.uniform([3, 2], real))
    given |= named("N C HxW group,num_groups", [3, 4, side, 2])
    return given | {"eps": 1e-5, "output_mask": [True] * 3}


@family(r"_weight_norm.*")
def weight_norm(_op: str, side: int, real: torch.dtype) -> Given:
    given = each("v saved_v grad_w", lambda: make.uniform([side, 3], real))
    return given | each("g saved_g saved_norms", lambda: make.uniform([side, 1], real)) | {"dim": 0}


@family(r"nll_loss.*", "cross_entropy_loss", r"multi_margin_loss.*")
def class_loss(op: str, side: int, real: torch.dtype) -> Given:
    plane = [2, 2] if "2d" in op else []
    given = {"self": make.uniform([3, side, *plane], real), "weight": make.uniform([side], real)}
    given |= each("grad_output total_weight", lambda: make.uniform([], real))
    given |= named("reduction ignore_index p margin", [1, -100, 1, 1])
    return given | {"target": make.integers([3, *plane], 0, side)}


@family(r"multilabel_margin_loss.*")
def multilabel_loss(_op: str, side: int, real: torch.dtype) -> Given:
    scores, target = make.uniform([3, side], real), make.integers([3, side], 0, side)
    results = aten.multilabel_margin_loss_forward(scores, target, 1)
    given = {"self": scores, "target": target, "reduction": 1}
    return given | named("grad_output is_target", results)


@family(r".*ctc_loss.*")
def ctc_loss(op: str, side: int, real: torch.dtype) -> Given:
    scores = make.uniform([2 * side, 2, side], real).log_softmax(2)
    targets = make.integers([2, 3], 1, side)
    lengths = [[2 * side] * 2, [3, 3]]
    given = {"log_probs": scores, "targets": targets, "grad": make.uniform([2], real)}
    given |= named("input_lengths target_lengths", lengths)
    given |= named("neg_log_likelihood log_alpha", aten._ctc_loss(scores, targets, *lengths))
    index = torch.int32 if "cudnn" in op else torch.int64
    tensors = [make.values(length, index) for length in lengths]
    given |= named("input_lengths:Tensor target_lengths:Tensor", tensors)
    if "cudnn" in op:
        given["targets"] = targets.flatten().to(index)
    return given | {"blank": 0, "deterministic": True, "zero_infinity": False}


@family("_cudnn_ctc_loss")
def cudnn_ctc_loss(op: str, side: int, real: torch.dtype) -> Given:
    """With lengths as lists, cuDNN wants its targets on the host."""
    given = ctc_loss(op, side, real)
    return given | {"targets": given["targets"].cpu()}


@family(r"_?embedding_bag.*")
def embedding_bag(_op: str, side: int, real: torch.dtype) -> Given:
    weight, scales = make.uniform([side, 8], real), make.uniform([6], real)
    indices, offsets = make.integers([6], 0, side), make.values([0, 2, 4])
    given = {"weight": weight, "indices": indices, "offsets": offsets, "num_weights": side}
    # In the mode `max`, the forward call fills all that it saves.
    results = aten._embedding_bag(weight, indices, offsets, False, 2)
    given |= named("grad offset2bag bag_size maximum_indices", results)
    given |= each("scale_grad_by_freq sparse include_last_offset", lambda: False)
    return given | {"mode": 0, "per_sample_weights": scales, "padding_idx": -1}


@family(r"embedding(_dense|_sparse)?_backward")
def embedding_backward(_op: str, side: int, real: torch.dtype) -> Given:
    given = each("grad grad_output", lambda: make.uniform([6, 8], real))
    return given | {"indices": make.integers([6], 0, side), "num_weights": side, "padding_idx": -1}


@family(r"_(c|p)dist_backward")
def distance_backward(op: str, side: int, real: torch.dtype) -> Given:
    x1, x2 = make.uniform([side, 3], real), make.uniform([side, 3], real)
    distances = aten._pdist_forward(x1, 2) if "pdist" in op else aten._cdist_forward(x1, x2, 2, 2)
    given = named("self,x1 x2 pdist,cdist p", [x1, x2, distances, 2.0])
    return given | {"grad": make.uniform(distances.shape, real)}


@family("segment_reduce", "_segment_reduce_backward")
def segments(_op: str, side: int, real: torch.dtype) -> Given:
    data, lengths = make.uniform([2 * side], real), make.values([side, side])
    output = aten.segment_reduce(data, "max", lengths=lengths)
    given = {"data": data, "lengths": lengths, "reduce": "max", "output": output}
    return given | {"grad": make.uniform([2], real)}


@family(r"(native_|_fused_|feature_|alpha_|feature_alpha_)?dropout", "_masked_scale")
def dropout(_op: str, side: int, real: torch.dtype) -> Given:
    given = each("self input", lambda: make.uniform([2, side, side], real))
    mask = make.booleans([2, side, side]).to(torch.uint8)
    return given | {"p": 0.5, "train": True, "mask": mask, "scale": 2.0}


@family(r"_fused_(adam|adamw|adagrad|sgd)")
def fused_optimizer(_op: str, side: int, real: torch.dtype) -> Given:
    given = each(
        "self grads exp_avgs exp_avg_sqs max_exp_avg_sqs state_sums momentum_buffer_list",
        lambda: [make.uniform([side, side], real), make.uniform([side], real)],
    )
    given["state_steps"] = [make.values(1, torch.float32) for _ in range(2)]
    given |= named("lr,lr_decay,weight_decay beta1,beta2,momentum eps", [0.01, 0.9, 1e-8])
    return given | {"lr:Tensor": make.values(0.01, torch.float32), "amsgrad": True}
