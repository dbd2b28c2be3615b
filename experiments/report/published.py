"""Figures that others published, as the slides give them. None was measured here."""

# Qu et al.'s match rate (%), bit accuracy (%) and seconds to decode, on LLaMA-2-7B, at each of `SIZES` bits.
SIZES = (12, 16, 20, 24, 32)
MESSAGES = {
    "cyclic-shift": "99.6 / 100 / 0.12; 99.6 / 100 / 0.34; 99.2 / 99.9 / 5.04; 98.0 / 99.8 / 110",
    "ctwl-vanilla": "99.6 / 100 / 0.16; 98.8 / 99.9 / 0.58; 98.4 / 99.8 / 3.14; 97.2 / 99.6 / 35.5",
    "mpac": "86.4 / 96.5 / 0.01; 73.6 / 94.6 / 0.01; 49.2 / 90.8 / 0.01; 30.4 / 89.4 / 0.01; 8.4 / 81.2 / 0.01",
    "cohen": "93.2 / 98.7 / 0.01; 88.8 / 97.0 / 0.02; 78.4 / 95.3 / 0.02; 65.6 / 94.7 / 0.03; 27.2 / 89.7 / 0.04",
    "segments, hard": "98.8 / 99.9 / 0.04; 98.0 / 99.7 / 0.06; 97.6 / 99.6 / 0.10; 96.0 / 99.5 / 0.18; "
    "94.0 / 99.1 / 0.6",
}

# Xu et al.'s, on C4 news of 128 tokens, by the name of our nearest arm. None marks a cell that they leave empty.
MEASURES = ("bit accuracy", "AUROC", "TPR at 1%", "TPR at 0.01%", "similarity", "bits a text")
CLEAN = {
    "remark, 4 bits": (0.7663, 0.7861, 0.0, 0.0, 0.8096, 4),
    "remark": (0.6953, 0.8023, 0.037, 0.0, 0.7793, 8),
    "KGW, zero-bit": (None, 0.8652, 0.259, 0.181, 0.7745, None),
    "KGW, a bit a sentence": (0.6381, 0.8327, 0.229, 0.063, 0.8123, 4.46),
    "KTH, zero-bit": (None, 0.8919, 0.614, 0.466, 0.8200, None),
    "KTH, a bit a sentence": (0.6129, 0.6775, 0.109, 0.023, 0.8176, 4.26),
    "waterfall": (None, 0.9392, 0.624, 0.355, 0.8423, None),  # at their κ = 1
    "paraphrasers": (0.9563, 0.9981, 0.980, 0.780, 0.8739, 5.57),
}
ATTACKED = {  # the first three measures after translation, then after a Llama's paraphrase
    "remark": ((0.6124, 0.6904, 0.014), (0.6023, 0.6751, 0.015)),
    "KGW, zero-bit": ((None, 0.4872, 0.002), (None, 0.4872, 0.002)),
    "KGW, a bit a sentence": ((0.4997, 0.5829, 0.016), (0.4765, 0.5383, 0.015)),
    "KTH, zero-bit": ((None, 0.8600, 0.306), (None, 0.8559, 0.320)),
    "KTH, a bit a sentence": ((0.4923, 0.4990, 0.008), (0.4952, 0.4957, 0.017)),
    "waterfall": ((None, 0.7432, 0.118), (None, 0.6519, 0.031)),
    "paraphrasers": ((0.8206, 0.9310, 0.674), (0.7137, 0.8649, 0.439)),
    "paraphrasers, advt": ((0.9003, 0.9709, 0.781), (0.8487, 0.9239, 0.368)),
}
