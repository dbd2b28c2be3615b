"""wmlib beside transformers' own green-list watermark, as ratios from one run. About 4 minutes on idle cores."""

import resource
import statistics
import sys
import time
from collections.abc import Callable

import pandas as pd
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, WatermarkDetector, WatermarkingConfig

import wmlib
from experiments import store
from wmlib.corpora import python_docs
from wmlib.sampling import LiveWriter
from wmlib.tokenizer import GPT2

NEW_TOKENS = 128


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def timed_outside_model(work: Callable[[], object]) -> tuple[float, float]:
    """The seconds that `work` takes, and how many of them are not spent in the model and its truncation.

    The model's time is the same marked or not, and varies between runs by more than the mark costs in all.
    """
    read, inside = LiveWriter._read, []
    LiveWriter._read = lambda writer, tokens: inside.append(seconds(lambda: read(writer, tokens)))
    try:
        total = seconds(work)
    finally:
        LiveWriter._read = read
    return total, total - sum(inside)


if __name__ == "__main__":
    args = store.options(__doc__).parse_args()
    lm, prompts, rows = wmlib.load_model(device="cpu"), store.prompts(args, 64).prompts, []
    marks = {
        "unmarked": wmlib,
        "robust": wmlib.scheme("guided", store.KEYS[0]),
        "light": wmlib.scheme("guided", store.KEYS[0], preset="light"),
        "greenlist": wmlib.scheme("greenlist", store.KEYS[0], context=1),
    }

    def ours(name: str, batch: int, tokens: int = NEW_TOKENS) -> Callable[[], object]:
        return lambda: marks[name].generate(lm, prompts[:batch], new_tokens=tokens, stop_at_eos=False, seed=0)

    for name in marks:
        ours(name, 8, 64)()  # warm up
    for batch in (64, 1):
        orders = ([*marks][i:] + [*marks][:i] for i in range(len(marks)))  # each goes first once
        runs = [{name: timed_outside_model(ours(name, batch)) for name in order} for order in orders]
        for name in marks:
            total, outside = (statistics.mean(run[name][part] for run in runs) for part in (0, 1))
            rows.append(
                {"work": f"generate, batch {batch}", "by": name, "seconds": total, "outside_model": outside}
            )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)

    model = AutoModelForCausalLM.from_pretrained(GPT2, dtype=lm.model.dtype)
    tokenizer, config = AutoTokenizer.from_pretrained(GPT2, padding_side="left"), WatermarkingConfig()
    tokenizer.pad_token = tokenizer.eos_token

    def theirs(batch: int, tokens: int = NEW_TOKENS) -> list[str]:
        inputs = tokenizer(prompts[:batch], return_tensors="pt", padding=True)
        lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens, "pad_token_id": tokenizer.pad_token_id}
        return tokenizer.batch_decode(
            model.generate(**inputs, **lengths, do_sample=True, top_k=50, watermarking_config=config)
        )

    theirs(8, 8)
    for batch in (64, 1):
        rows.append(
            {
                "work": f"generate, batch {batch}",
                "by": "transformers",
                "seconds": seconds(lambda b=batch: theirs(b)),
            }
        )

    for words, count in ((20, 200), (150, 64), (700, 16)):
        texts, detector = python_docs(words)[:count], WatermarkDetector(model.config, "cpu", config)
        work = f"detect {count} texts of {words} words"
        with torch.no_grad():
            taken = seconds(
                lambda d=detector, ts=texts: [d(tokenizer(t, return_tensors="pt").input_ids) for t in ts]
            )
        rows.append({"work": work, "by": "transformers", "seconds": taken})
        for name in ("greenlist", "robust"):
            taken = statistics.median(seconds(lambda m=marks[name], ts=texts: m.detect(ts)) for _ in range(3))
            rows.append({"work": work, "by": name, "seconds": taken})

    table = pd.DataFrame(rows)
    print(
        table.round(4).to_string(index=False), f"peak memory before transformers ran: {peak:.1f} GB", sep="\n"
    )
    store.save(args, "benchmark", table, model=lm, new_tokens=NEW_TOKENS, peak_gb=round(peak, 2))
