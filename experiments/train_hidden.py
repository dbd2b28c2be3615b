"""Learn the hidden-state carrier of a model, for every layer. About 2 minutes for GPT-2 small.

python -m experiments.train_hidden --out wmlib/weights/hidden-gpt2.safetensors
python -m experiments.train_hidden --model HuggingFaceTB/SmolLM2-135M-Instruct --out smol.safetensors
"""

import argparse

import wmlib
from experiments.traces import training_traces
from wmlib.models.tokenizer import GPT2
from wmlib.placement.fitting import learn_hidden

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default=GPT2)
    parser.add_argument("--out", required=True)
    args = parser.parse_args()
    tokens = training_traces(args.model)[0].tokens[:, :384].reshape(-1, 128)
    learn_hidden(wmlib.load_model(args.model), tokens).save(args.out, model=args.model, tokens=tokens.numel())
