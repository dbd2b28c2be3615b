"""Every scheme of the course at its defaults, on the same prompts. About 7 minutes.

A message has 8 bits. The schemes that rewrite are given the unmarked twin to mark. No detector is told the message.
"""

from functools import partial

import wmlib
from experiments import store
from wmlib.evaluation.attacks import delete_words
from wmlib.evaluation.quality import overlap
from wmlib.schemes.catalogue import SCHEMES, ZERO_BIT

SETTINGS = {"texts": 20, "length": 200, "seed": 0}


def arms() -> dict[str, wmlib.Scheme]:
    made = {
        name: wmlib.scheme(name, store.KEYS[0], **{"bits": 8} if name not in ZERO_BIT else {})
        for name in SCHEMES
    }
    return {
        f"guided, {name}": wmlib.scheme("guided", store.KEYS[0], preset=name) for name in ("light", "paper")
    } | made


if __name__ == "__main__":
    args, lm, schemes = store.options(__doc__).parse_args(), wmlib.load_model(), arms()
    corpus, attacks = store.prompts(args, SETTINGS["texts"]), {"delete 20%": partial(delete_words, rate=0.2)}
    options = {
        "metrics": [overlap],
        "keep_steps": False,
        "search": True,
        "keys": store.KEYS[:1],
        "new_tokens": SETTINGS["length"],
    }
    rows = store.run(lm, schemes, corpus, attacks, **options)
    rows = rows.assign(
        id=rows.id.str[:12], needs=rows.scheme.map({name: mark.needs for name, mark in schemes.items()})
    )
    weights = ("robust", "light", *store.PAPER_WEIGHTS, "remark", "paraphrasers")
    store.save(args, "everything", rows, schemes=schemes, weights=weights, model=lm, **SETTINGS)
