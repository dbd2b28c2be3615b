"""Measuring a watermark: attacks, one fair comparison, detection and quality metrics, and human studies."""

lazy from wmlib.evaluation import attacks, study
lazy from wmlib.evaluation.batches import (
    Attack,
    FittedAttack,
    Metric,
    attack_batch,
    describe_batch,
    measure_batch,
    read_batch,
    write_batch,
)
lazy from wmlib.evaluation.downstream import QuestionAnswering, Sentiment, Summaries
lazy from wmlib.evaluation.harness import compare, verdicts
lazy from wmlib.evaluation.judge import Judge, perplexity_rise
lazy from wmlib.evaluation.metrics import (
    Estimate,
    above_alpha,
    auroc,
    bit_accuracy,
    match_rate,
    mean,
    rate,
    right_bits,
    share_of_bits,
    tpr_at_fpr,
)
lazy from wmlib.evaluation.networks import similarity, transform
lazy from wmlib.evaluation.placements import Placements, contrasts, kinds, ratio
lazy from wmlib.evaluation.quality import (
    ReferenceOverlap,
    StepwiseOverlap,
    bleu,
    diversity,
    overlap,
    repetition,
    rouge,
    sample_diversity,
    variety,
)
lazy from wmlib.evaluation.rewriting import back_translate, paraphrase, synonyms
lazy from wmlib.evaluation.summary import against_twins, controls, detection, means, recovery
lazy from wmlib.evaluation.tuning import replayed_kl, solve, tune

__all__ = [
    "Attack",
    "Estimate",
    "FittedAttack",
    "Judge",
    "Metric",
    "Placements",
    "QuestionAnswering",
    "ReferenceOverlap",
    "Sentiment",
    "StepwiseOverlap",
    "Summaries",
    "above_alpha",
    "against_twins",
    "attack_batch",
    "attacks",
    "auroc",
    "back_translate",
    "bit_accuracy",
    "bleu",
    "compare",
    "contrasts",
    "controls",
    "describe_batch",
    "detection",
    "diversity",
    "kinds",
    "match_rate",
    "mean",
    "means",
    "measure_batch",
    "overlap",
    "paraphrase",
    "perplexity_rise",
    "rate",
    "ratio",
    "read_batch",
    "recovery",
    "repetition",
    "replayed_kl",
    "right_bits",
    "rouge",
    "sample_diversity",
    "share_of_bits",
    "similarity",
    "solve",
    "study",
    "synonyms",
    "tpr_at_fpr",
    "transform",
    "tune",
    "variety",
    "verdicts",
    "write_batch",
]
