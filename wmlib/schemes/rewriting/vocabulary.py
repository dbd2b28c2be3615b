"""The English words that a rewrite must leave alone, or must not swap for each other.

A detector finds the places of a mark with these lists, so a change to one would spoil texts already marked. The
few that only a writer reads say so.
"""

import regex

NUMBER_WORDS = frozenset(
    """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand million
    billion trillion dozen hundreds thousands millions billions trillions dozens half quarter twice double
    triple first second third fourth fifth sixth seventh eighth ninth tenth percent""".split()
)
NEGATIONS = frozenset(
    ["no", "not", "never", "none", "nobody", "nothing", "nowhere", "neither", "nor", "cannot", "without"]
)
# Words that have a capital only because they open a sentence. Any other word with one may be a name.
OPENERS = frozenset(
    """a about according additionally after against all along already also although among an and another any
    as at because before besides between both but by currently despite due during each earlier even every
    finally following for from furthermore given he her here his how however if in initially instead it its
    just last later like many meanwhile more moreover most much my nevertheless no not now of officials on
    once only or other others our over people previously recently several she since so some still such that
    the their then there therefore these they this those though through throughout thus to today under unlike
    until upon we what when where whether which while who why with within without yet you your""".split()
)
PRONOUNS = frozenset("he him his she her hers we us our you your me my they them their".split())
# Units, and words that a small model finds as likely as their opposites.
PIVOTS = frozenset(
    """minute minutes hour hours day days week weeks month months year years decade decades century daily
    weekly monthly yearly annually today tomorrow yesterday morning afternoon evening night spring summer
    autumn winter north south east west northern southern eastern western northeast northwest southeast
    southwest left right before after above below over under up down more less most least fewer last next
    previous early late earlier later like unlike against off from or if unless until only all few man men
    woman women boy girl boys girls mother father son daughter husband wife brother sister win won lose lost
    wins loses winning losing high low higher lower highest lowest good bad better worse best worst positive
    negative true false guilty innocent alive dead buy sell buyers sellers minimum maximum majority minority
    male female boyfriend girlfriend black white gay straight conservative liberal cancer born""".split()
)
GRAMMAR = frozenset(
    """a an the this that these those it its itself there here is are was were be been being am has have had
    having do does did will would can could may might must shall should of to in on at by for with as into
    onto out about and but so than then when where which who whom whose what why how while since because
    though although whether between among through during within across along around per via some any each
    every both either other another such own same too just even yet ever still also now himself herself
    themselves myself ourselves yourself de di da del la le el van von al""".split()
)
FIXED = NUMBER_WORDS | NEGATIONS | PRONOUNS | PIVOTS | GRAMMAR


def is_ordinary(word: str) -> bool:
    """Whether a word may be put in or taken out: in lower case, and none that fixes a fact or the grammar.

    Args:
        word: One word, with no white space.
    """
    return len(word) > 1 and word.isascii() and word.isalpha() and word.islower() and word not in FIXED


# Neighbours that show a word to be no thing. Only a writer reads these two lists, so they may change.
BEFORE_VERBS = frozenset(
    """will would can could may might must shall should not never i you he she it we they who very""".split()
)
AFTER_VERBS = frozenset("a an the his its their our your my them him us me it".split())

# Stems that pass for synonyms with small models, yet differ in force or in law. Only a writer reads these too.
# Slashes part a line into groups, and a word may not be swapped for one of another group.
NEAR_MISSES = """
ask request urg recomm suggest advis encourag / demand order instruct insist / need requir necess / want wish desir
nearly almost / roughly approximately
kill death / murder
arrest detain / imprison jail
charg accus / indict / convict
affect / caus effect
possess / own
leav depart / flee fled escap
treat / cur heal
avoid / prevent
charg accus / alleg / prosecut tried / punish sentenc penali fined / sued
receiv obtain get got acquir / accept approv / give gave provid suppl offer / purchas buy bought / avail
need requir necess / involv includ contain entail
liab / accountab responsib / guilt
buyer purchaser / consumer customer client / user
firm company companies business / corporat / organi / agenc
revenue / earning profit / income / sales
secret / private / confidential
decision choice / outcome result / verdict ruling
return / restor / replac / repair / refund
addition extra / increas higher
nominee candidate / nomination
baby babies infant / newborn / toddler / child kid
elder older / venerab / senior
pain hurt ache / agony / discomfort / injur / suffer
sign / symptom
fluid liquid / beverage drink
cut / incision / wound
destroy / kill / damag harm
large big / huge massive enormous giant immense vast
small little / tiny minuscule
expect anticipat / predict forecast / hope
possib / plausib / probab likel
cold cool / chill / frozen freez
heat hot / warm
""".strip().split("\n")


def is_near_miss(word: str, other: str) -> bool:
    """Whether two words stand in different groups of one line of `NEAR_MISSES`.

    Args:
        word: A word, which belongs to a group if it starts with one of that group's stems.
        other: The word that would replace it.

    >>> is_near_miss("urged", "ordered"), is_near_miss("urged", "advised")
    (True, False)
    """
    for line in NEAR_MISSES:
        groups = [tuple(group.split()) for group in line.split("/")]
        own = {stems for stems in groups if word.startswith(stems)}
        others = {stems for stems in groups if other.startswith(stems)}
        if own and others and own != others:
            return True
    return False


IRREGULAR_PASTS = frozenset(
    """said told found took gave made saw went came got held kept began brought bought built caught fell felt
    fought heard knew led meant met paid ran rose sat sent shot sold sought spent spoke stood struck taught
    thought threw wrote drove drew grew broke chose became wore""".split()
)
PARTICIPLES = frozenset(
    """taken given seen gone begun known shown written driven drawn grown broken chosen done""".split()
)


def form(word: str) -> str:
    """A word's inflection, roughly: "ed", "en", "ing", "ly", "s", or "" for none.

    Args:
        word: One word, in lower case.

    >>> [form(word) for word in ("told", "stated", "says", "pass", "taking")]
    ['ed', 'ed', 's', '', 'ing']
    """
    if word in IRREGULAR_PASTS:
        return "ed"
    if word in PARTICIPLES:
        return "en"
    return regex.search(r"(?:(?<![su])s|ed|ing|ly|)$", word)[0]


# Each line holds two sides, and no word of one may replace a word of the other.
OPPOSITES = """
long longer lengthy / short shorter brief
big bigger large larger huge major greater broad broader wide wider / \
small smaller little tiny minor narrow narrower
old older ancient elderly senior former / new newer young younger modern junior current future
public / private personal
inside indoors indoor inner internal interior domestic local / \
outside outdoors outdoor outer external exterior foreign
top upper front forward ahead / bottom back rear backward behind
strong stronger tough hard harder difficult heavy / weak weaker soft easy easier light
fast faster quick quickly rapidly / slow slower slowly
hot warm warmer dry / cold cool cooler wet
rich wealthy expensive / poor cheap
full / empty partial
great fantastic wonderful excellent happy / terrible horrible awful sad
always often usually frequently / rarely seldom sometimes occasionally
many numerous several multiple / single
increase increases increased increasing rise rises rose rising raise raised grow grew growing / decrease decreases \
decreased decreasing fall falls fell falling drop dropped decline declined reduce reduced reducing cut
open opens opened opening start starts started starting begin begins began beginning initial / close closes closed \
closing end ends ended ending stop stopped finish finished final
gain gains profit profits success victory / loss losses failure defeat
support supports supported supporters accept accepted approve approved allow allowed agree agreed / oppose opposes \
opposed opponents critics reject rejected ban banned refuse refused
confirm confirmed admit admitted convicted / deny denied acquitted
buying bought purchase purchased borrow / selling sold sale lend
give gives gave send sent / receive receives received
arrive arrived arrival come came enter / leave depart departed departure exit
love loved friend friends ally allies peace / hate hated enemy enemies war
adult adults parent parents teacher teachers / child children kids student students
remember / forget
""".strip().split("\n")
