"""Every scheme at its defaults: marking and detecting, short and long, in Python and as a command.

About 12 minutes. The command's time includes starting Python and loading its models. Python's leaves that out.
"""

import json
import subprocess
from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd

import wmlib
from experiments import store
from experiments.benchmark import WMLIB, seconds, shuffled_text, with_model_time
from wmlib.corpora import articles
from wmlib.models.causal import LanguageModel
from wmlib.schemes.base import quietly
from wmlib.schemes.catalogue import REWRITING, SCHEMES, ZERO_BIT
from wmlib.schemes.rewriting.paraphraser import known_lattices

KEY, NEW_TOKENS = store.KEYS[0], 128
PROMPTS = wmlib.load_corpus("news").prompts
INPUTS = {  # a warm-up, then the short input and the long one
    "generate": (PROMPTS[-1:], PROMPTS[:1], PROMPTS[1:65]),
    "rewrite": (articles()[-1:], articles()[:1], articles()[1:9]),
    "detect": (
        ["Warm it up, please."],
        [shuffled_text(50)],
        [shuffled_text(300, seed) for seed in range(1, 17)],
    ),
}


def as_command(action: str, name: str, strings: list[str], options: dict[str, int]) -> float:
    lines = "\n".join(
        json.dumps({"prompt" if action == "generate" else "text": string}) for string in strings
    )
    flags = [f"--{option.replace('_', '-')}={value}" for option, value in options.items()]
    command = [WMLIB, action, "--scheme", name, "--key", KEY, *flags]
    return seconds(partial(subprocess.run, command, input=lines.encode(), capture_output=True, check=True))


def timings(name: str, action: str, lm: LanguageModel) -> Iterator[dict[str, Any]]:
    work = wmlib.generate if name == "unmarked" else getattr(wmlib.scheme(name, KEY), action)
    options = (
        {}
        if action == "detect"
        else {"seed": 0} | ({"message": 5} if name in SCHEMES.keys() - ZERO_BIT else {})
    )
    if action == "generate":
        work, options = partial(work, lm, stop_at_eos=False), options | {"new_tokens": NEW_TOKENS}
    known_lattices.cache_clear()  # or one paraphrasing scheme would profit from the reading of another
    work(INPUTS[action][0], **options)
    for size, strings in zip(("short", "long"), INPUTS[action][1:]):
        row = {"scheme": name, "action": action, "size": size}
        row |= with_model_time(partial(work, strings, **options), lm.model)
        yield row | ({} if name == "unmarked" else {"command": as_command(action, name, strings, options)})


if __name__ == "__main__":
    args, lm, rows = store.options(__doc__, corpus=False).parse_args(), wmlib.load_model(device="cpu"), []
    with quietly():
        wmlib.generate(lm, INPUTS["generate"][2], new_tokens=NEW_TOKENS)
        rows += timings("unmarked", "generate", lm)
        for name in SCHEMES:
            rows += [
                *timings(name, "rewrite" if name in REWRITING else "generate", lm),
                *timings(name, "detect", lm),
            ]
            print(pd.DataFrame(rows[-4:]).to_string(header=False, index=False), flush=True)
    store.save(args, "speeds", pd.DataFrame(rows), model=lm, new_tokens=NEW_TOKENS)
