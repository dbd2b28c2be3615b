"""Fetch every model that the lessons use. After that they run with HF_HUB_OFFLINE=1, and no network."""

from huggingface_hub import snapshot_download

from wmlib.evaluation.downstream import CLASSIFIER, READER
from wmlib.evaluation.judge import GPT2_MEDIUM
from wmlib.models.masked import DISTILROBERTA, ROBERTA
from wmlib.models.networks import MINILM
from wmlib.models.tokenizer import GPT2
from wmlib.schemes.rewriting.meaning import NLI
from wmlib.schemes.rewriting.paraphraser import SMOL

MODELS = [GPT2, GPT2_MEDIUM, MINILM, NLI, SMOL, ROBERTA, DISTILROBERTA, READER, CLASSIFIER]
MODELS += ["distilbert/distilgpt2", "google-t5/t5-small", "google/flan-t5-base"]
MODELS += ["HuggingFaceTB/SmolLM2-135M-Instruct"]
FILES = [
    "model.safetensors",
    "*config.json",
    "tokenizer.json",
    "vocab.*",
    "merges.txt",
    "spiece.model",
    "special_*",
]

if __name__ == "__main__":
    for model in MODELS:
        snapshot_download(model, allow_patterns=FILES, ignore_patterns="*/*")
        print(model)
