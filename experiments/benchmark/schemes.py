"""Every scheme at its defaults: marking and detecting, short and long, in Python and as a command.

About an hour on slow cores. The command's time includes starting Python and loading its models.
Python's leaves that out.
"""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd

import wmlib
from experiments import store
from experiments.benchmark import WMLIB, process_seconds, shuffled_text
from experiments.timing import timed
from wmlib.corpora import articles
from wmlib.models.causal import LanguageModel
from wmlib.schemes.base import quietly
from wmlib.schemes.catalogue import REWRITING, SCHEMES, ZERO_BIT
from wmlib.schemes.rewriting.paraphraser import known_lattices

KEY = store.KEYS[0]
NEW_TOKENS = 128
MESSAGE = 5
PROMPTS = wmlib.load_corpus("news").prompts
INPUTS = {
    "generate": {"warm-up": PROMPTS[-1:], "short": PROMPTS[:1], "long": PROMPTS[1:65]},
    "rewrite": {"warm-up": articles()[-1:], "short": articles()[:1], "long": articles()[1:9]},
    "detect": {
        "warm-up": ["Warm it up, please."],
        "short": [shuffled_text(50)],
        "long": [shuffled_text(300, seed) for seed in range(1, 17)],
    },
}


def _options(name: str, action: str) -> dict[str, int]:
    """The options of an action, which serve both as keyword arguments and as the command's flags."""
    if action == "detect":
        return {}
    options = {"seed": 0}
    if name in SCHEMES and name not in ZERO_BIT:
        options["message"] = MESSAGE
    if action == "generate":
        options["new_tokens"] = NEW_TOKENS
    return options


def _as_command(name: str, action: str, strings: list[str]) -> float:
    """The seconds that the `wmlib` command takes for these prompts or texts."""
    column = "prompt" if action == "generate" else "text"
    lines = [json.dumps({column: string}) for string in strings]
    flags = [f"--{option.replace('_', '-')}={value}" for option, value in _options(name, action).items()]
    return process_seconds([WMLIB, action, "--scheme", name, "--key", KEY, *flags], "\n".join(lines))


def timings(name: str, action: str, lm: LanguageModel) -> Iterator[dict[str, Any]]:
    """A row for the short input and one for the long, with the seconds in Python and as a command.

    Args:
        name: A scheme's name, or "unmarked" for plain generation, which has no command.
        action: "generate", "rewrite" or "detect".
        lm: The model that writes.
    """
    work = wmlib.generate if name == "unmarked" else getattr(wmlib.scheme(name, KEY), action)
    work = partial(work, **_options(name, action))
    if action == "generate":
        work = partial(work, lm, stop_at_eos=False)
    known_lattices.cache_clear()  # or one paraphrasing scheme would profit from the reading of another
    work(INPUTS[action]["warm-up"])

    for size in ("short", "long"):
        strings = INPUTS[action][size]
        row = {"scheme": name, "action": action, "size": size, **timed(partial(work, strings), lm.model)}
        if name != "unmarked":
            row["command"] = _as_command(name, action, strings)
        yield row


def main() -> None:
    args = store.options(__doc__, corpus=False).parse_args()
    lm = wmlib.load_model(device="cpu")
    with quietly():
        wmlib.generate(lm, INPUTS["generate"]["long"], new_tokens=NEW_TOKENS)  # to warm up a large batch too
        rows = list(timings("unmarked", "generate", lm))
        for name in SCHEMES:
            marking = "rewrite" if name in REWRITING else "generate"
            scheme_rows = [*timings(name, marking, lm), *timings(name, "detect", lm)]
            print(pd.DataFrame(scheme_rows).to_string(header=False, index=False), flush=True)
            rows += scheme_rows
    store.save(args, "speeds", pd.DataFrame(rows), model=lm, new_tokens=NEW_TOKENS)


if __name__ == "__main__":
    main()
