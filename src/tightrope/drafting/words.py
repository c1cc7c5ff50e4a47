"""What the words in a column's name suggest. In each list, an earlier word is a stronger sign."""

import re
from collections.abc import Sequence
from itertools import pairwise

WORD = re.compile(r"[A-Z]?[a-z0-9]+(?![^\W_A-Z])|[^\W_]+")
"""Words end at spaces, punctuation and underscores, and where camelCase turns."""


def _listed(words: str) -> tuple[str, ...]:
    return tuple(words.split())


REWARD = _listed(
    "reward correct success succeeded won win right accuracy quality score utility profit revenue gain payoff "
    "converted conversion clicked click visit purchase purchased bought sale solved resolved passed pass "
    "accepted rating outcome ok good acc ontime"
)
CURRENCY = _listed("usd eur gbp chf jpy cny inr cad aud nzd sek nok dkk pln czk huf ron bgn brl mxn zar krw")
UNIT = CURRENCY + _listed("euro dollar cent ct per wh kwh mwh gwh kw mw gw kg ms")
MEASURE = _listed(
    "buy sell bid ask import export open close high low gross net forecast actual direct lifecycle lca "
    "in out input output prompt completion cached"
)
"""What sets apart two measures of one thing, such as buy_price and sell_price."""
COMPONENT = _listed("congestion loss losses component vat tax")
"""What marks a part of a price, or a price with or without that part."""
MARKET = _listed("price spotprice tariff lmp rrp preis prix precio prezzo prijs pris")
PRICE = _listed("cost price spend spent bill fee charge tariff expense usd eur gbp dollar")
LOSS = _listed("loss error wrong failed failure penalty regret")
RESOURCE = _listed(
    "carbon co2 emission energy kwh power water fuel latency delay duration time second minute hour ms "
    "token usage cpu gpu memory"
)
COST = PRICE + LOSS + RESOURCE
AVAILABLE = _listed("available availability eligible offered allowed")
DEMAND = _listed("demand load workload need needed required requirement arrival request order")
ACTION = _listed(
    "action arm treatment chosen choice decision variant assigned selected option model offer group"
)
PROBABILITY = _listed("propensity pscore probability prob chance p")
SUMMARY = _listed("total sum mean avg average median min max best all overall limit budget")
AFTERWARDS = (
    *REWARD,
    *LOSS,
    *_listed(
        "cost spend spent bill latency duration elapsed label truth target answer response completion output "
        "out result winner best oracle chosen selected picked action decision feedback propensity used consumed "
        "billed charged paid generated actual realized realised took taken runtime retries finish finished"
    ),
)
METERED = _listed("token tok usage ms kwh")
"""Outcomes too, unless the name also has a word of BEFOREHAND."""
BEFOREHAND = _listed("in input prompt context est estimate estimated expected forecast max limit requested")
FACT = _listed("is has was flag")
FEATURE = _listed("feature feat x f var col q")
PART_OF_DAY = _listed("hour time period interval start he stunde heure uhrzeit")
IDENTIFIER = _listed("id uuid guid idx index key row unnamed hash")
CODE = _listed("code type category class group zip postcode region segment")
TIME = _listed("timestamp time datetime date ts at created day when")
_ALSO_APART = frozenset(["ontime"])
"""Words that are also written as two, which then mean something else one by one."""


def words_of(name: str) -> list[str]:
    return [word.casefold() for word in WORD.findall(name)]


def rank(name: str, vocabulary: Sequence[str]) -> int | None:
    """The place in `vocabulary` of the name's strongest word, in the singular or the plural."""
    found = words_of(name)
    words = {form for word in found for form in (word, word.removesuffix("s") if len(word) > 3 else word)}
    words |= _ALSO_APART.intersection(map("".join, pairwise(found)))
    return next((place for place, word in enumerate(vocabulary) if word in words), None)


def suggests(name: str, vocabulary: Sequence[str]) -> bool:
    return rank(name, vocabulary) is not None
