"""Where and how strongly to mark: carriers, the decision process, rules, rewards, policies and PPO."""

lazy from wmlib.placement import recipes
lazy from wmlib.placement.carriers import Carrier, Gumbel, Tilt, Tournament
lazy from wmlib.placement.credit import AfterEdits, AwareReward, Weights, as_placed
lazy from wmlib.placement.features import Features
lazy from wmlib.placement.fitting import learn_hidden, learn_layer
lazy from wmlib.placement.hidden import Hidden, unit_rows
lazy from wmlib.placement.induction import BackwardInduction, response, solve
lazy from wmlib.placement.mdp import Environment, Episode, Goal, Placement, State
lazy from wmlib.placement.nudge import load_nudge, save_nudge, tune_nudge
lazy from wmlib.placement.policy import (
    AttentionPolicy,
    Decision,
    FeedForwardPolicy,
    Policy,
    gumbel_softmax,
    load_policy,
    save_policy,
)
lazy from wmlib.placement.ppo import (
    PAPER_PPO,
    PPO,
    Rollout,
    advantages,
    clipped_loss,
    estimate,
    returns,
    total_loss,
    update,
)
lazy from wmlib.placement.recipes import GPT2_HIDDEN, WEIGHTS
lazy from wmlib.placement.replay import Live, Traces, record
lazy from wmlib.placement.rereading import EditedCopies, Rereading, Weigher, reread
lazy from wmlib.placement.reward import DetectionReward, DualReward, Reward, at_end, confidence, spread
lazy from wmlib.placement.rules import Always, AtRandom, EntropyGate, EveryKth
lazy from wmlib.placement.supervised import Classifier, learn_classifier
lazy from wmlib.placement.training import (
    Task,
    anneal,
    collect,
    reward_unit,
    since_best,
    summarise,
    train,
    validate,
)

__all__ = [
    "GPT2_HIDDEN",
    "PAPER_PPO",
    "PPO",
    "WEIGHTS",
    "AfterEdits",
    "Always",
    "AtRandom",
    "AttentionPolicy",
    "AwareReward",
    "BackwardInduction",
    "Carrier",
    "Classifier",
    "Decision",
    "DetectionReward",
    "DualReward",
    "EditedCopies",
    "EntropyGate",
    "Environment",
    "Episode",
    "EveryKth",
    "Features",
    "FeedForwardPolicy",
    "Goal",
    "Gumbel",
    "Hidden",
    "Live",
    "Placement",
    "Policy",
    "Rereading",
    "Reward",
    "Rollout",
    "State",
    "Task",
    "Tilt",
    "Tournament",
    "Traces",
    "Weigher",
    "Weights",
    "advantages",
    "anneal",
    "as_placed",
    "at_end",
    "clipped_loss",
    "collect",
    "confidence",
    "estimate",
    "gumbel_softmax",
    "learn_classifier",
    "learn_hidden",
    "learn_layer",
    "load_nudge",
    "load_policy",
    "recipes",
    "record",
    "reread",
    "response",
    "returns",
    "reward_unit",
    "save_nudge",
    "save_policy",
    "since_best",
    "solve",
    "spread",
    "summarise",
    "total_loss",
    "train",
    "tune_nudge",
    "unit_rows",
    "update",
    "validate",
]
