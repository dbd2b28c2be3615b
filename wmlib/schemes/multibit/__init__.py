"""Schemes that carry a message: by enumeration, by bit assignment, and by a trellis code."""

lazy from wmlib.schemes.multibit import trellis
lazy from wmlib.schemes.multibit.balance import Balance, favoured
lazy from wmlib.schemes.multibit.base import Decoding, Message, Messenger, digits, from_digits
lazy from wmlib.schemes.multibit.cohen import Cohen
lazy from wmlib.schemes.multibit.cyclic_shift import CyclicShift
lazy from wmlib.schemes.multibit.mpac import MPAC
lazy from wmlib.schemes.multibit.reed_solomon import Code
lazy from wmlib.schemes.multibit.segments import Segments
lazy from wmlib.schemes.multibit.vanilla import Vanilla

__all__ = [
    "MPAC",
    "Balance",
    "Code",
    "Cohen",
    "CyclicShift",
    "Decoding",
    "Message",
    "Messenger",
    "Segments",
    "Vanilla",
    "digits",
    "favoured",
    "from_digits",
    "trellis",
]
