"""What the words and signs beside a number mean: a currency, a unit, a multiplier, a debit."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

SIGNS = "$€£¥₹₩₽₺₪₫₱₦฿₴"
_CODES = (
    "USD EUR GBP JPY CNY INR CHF CAD AUD NZD HKD SGD SEK NOK DKK ISK PLN CZK HUF RON BGN RUB UAH "
    "TRY ILS AED SAR QAR KWD EGP MAD ZAR NGN KES GHS BRL MXN ARS CLP COP PEN KRW TWD THB VND IDR "
    "MYR PHP PKR BDT LKR NPR R$ A$ C$ NZ$ HK$ S$ kr zł Kč Rp RM Fr"
)
_SAME = {
    "USD": "$ us$ dollar dollars",
    "EUR": "€ euro euros",
    "GBP": "£",
    "INR": "₹ rs rupees",
    "CNY": "rmb 元",
    "JPY": "円 yen",
}
CURRENCIES = {code.casefold(): code for code in [*SIGNS, *_CODES.split()]}
CURRENCIES |= {word: code for code, words in _SAME.items() for word in words.split()}


def _by_word(sizes: dict[str, float]) -> dict[str, float]:
    return {word: size for words, size in sizes.items() for word in words.split()}


MULTIPLIERS = _by_word(
    {
        "k thousand tsd": 1e3,
        "万": 1e4,
        "lakh lakhs lac lacs": 1e5,
        "M mn mln mio mill million millions millionen": 1e6,
        "crore crores": 1e7,
        "亿 億": 1e8,
        "B bn bln mrd billion billions": 1e9,
        "tn trn trillion": 1e12,
    }
)
#: Multipliers only in a column that shows it. Elsewhere they are metres, litres or a credit.
_IN_MONEY, _IN_RUPEES = {"m": 1e6, "mm": 1e6, "b": 1e9, "t": 1e12}, {"l": 1e5, "cr": 1e7}
_SIDES = {"dr": -1.0, "cr": 1.0}
#: For each dimension, the size of its units.
_DIMENSIONS: list[dict[str, float]] = [
    {"mg": 1e-3, "g gm gms gr gram grams": 1, "kg kgs kilo kilos": 1e3, "t tonne tonnes": 1e6}
    | {"oz": 28.349523125, "lb lbs": 453.59237},
    {"mm": 1e-3, "cm": 0.01, "m meter meters metre metres": 1, "km kms": 1e3}
    | {"in inch inches": 0.0254, "ft feet": 0.3048, "yd yards": 0.9144, "mi mile miles": 1609.344},
    {"m2 sqm qm sqmeter sqmeters sqmetres": 1, "sqft ft2 sqfeet squarefeet": 0.09290304}
    | {"sqyd sqyard sqyards": 0.83612736, "acre acres": 4046.8564224, "ha": 1e4, "km2 sqkm": 1e6},
    {"ml cc cm3 ccm": 1, "cl": 10, "l L ltr liter liters litre litres": 1e3, "m3": 1e6},
    {"ms": 1e-3, "sec secs second seconds": 1, "min mins minute minutes": 60}
    | {"hr hrs hour hours": 3600, "day days": 86_400, "week weeks": 604_800},
    {"month months": 1, "yr yrs year years": 12},
    {"kb": 1, "mb": 1e3, "gb": 1e6, "tb": 1e9},
    {"km/h kmh kph kmph": 1, "mph": 1.609344, "m/s": 3.6},
    {"W watt watts": 1, "kw": 1e3, "hp bhp": 745.69987},
    {"wh": 1, "kwh": 1e3, "mwh": 1e6},
    {"hz": 1, "khz": 1e3, "mhz": 1e6, "ghz": 1e9},
    *({words: 1.0} for words in ("kmpl km/l", "°c", "°f", "°", "mpg", "mah", "kcal", "rpm")),
]
_UNITS = {
    word: (dimension, size)
    for dimension, sizes in enumerate(_DIMENSIONS)
    for word, size in _by_word(sizes).items()
}
_SIGN = f"[{SIGNS}%]"
_WORD = rf"(?:[^\W\d_²³]|[{SIGNS}%°/])(?:[^\W\d_]|[{SIGNS}%°/.^23])*"
_ORDINALS = {"st", "nd", "rd", "th"}


@dataclass(frozen=True)
class Affix:
    """What stands round a cell's figures."""

    sign: float = 1.0
    scale: float = 1.0
    unit: str = ""

    @property
    def is_bare(self) -> bool:
        return self.scale == 1 and not self.unit

    @property
    def is_known(self) -> bool:
        return not self.unit or is_money(self.unit) or _key(self.unit) in _UNITS


def _key(word: str) -> str:
    """A single letter keeps its case, so that 5G is not five grams."""
    word = re.sub(r"[ .^]", "", word).replace("²", "2").replace("³", "3")
    return word if len(word) == 1 and word != "K" else word.casefold()


def is_money(unit: str) -> bool:
    return _key(unit) in CURRENCIES


def conversion(unit: str, wanted: str) -> float | None:
    """How many of `wanted` make one `unit`, or None if they do not measure the same thing."""
    one, other = _key(unit), _key(wanted)
    if one in _UNITS and other in _UNITS:
        return _UNITS[one][1] / _UNITS[other][1] if _UNITS[one][0] == _UNITS[other][0] else None
    return 1.0 if one.removesuffix("s") == other.removesuffix("s") else None


def _words(text: str) -> list[str]:
    return re.sub(f"(?i)^(k|m|mio|bn)\\.?(?={_SIGN}|eur|usd)", r"\1 ", text.strip(" ()+-")).split()


def doubtful_multipliers(affixes: Iterable[tuple[str, str]]) -> dict[str, float]:
    """Those of m, L, Cr and the like that multiply in a column with these affixes."""
    words = {_key(word) for pair in affixes for side in pair for word in _words(side)}
    currencies = {CURRENCIES[word] for word in words & CURRENCIES.keys()}
    sizes = {MULTIPLIERS[word] for word in words & MULTIPLIERS.keys()}
    in_rupees = sizes & {1e5, 1e7} or "INR" in currencies or {"L", "cr"} <= words
    found = _IN_MONEY if currencies or sizes else {}
    return found | (_IN_RUPEES if in_rupees and "dr" not in words else {})


def read_affix(before: str, after: str, multipliers: dict[str, float]) -> Affix | None:
    """None for text that is no part of a number, as in `about 2`, `1-5` or `2nd`."""
    opened, minus = "(" in before, before.count("-") + after.count("-")
    if opened != (")" in after) or opened + minus > 1 or "+" in after:
        return None
    sign, scale = -1.0 if opened or minus else 1.0, 1.0
    lead, words = before.strip(" ()+-"), _words(after.replace(")", " "))
    if lead.casefold() in ("%", *_SIDES):
        lead, words = "", [*words, lead]
    if (lead and not is_money(lead)) or len(words) > 3 or (words and "-" in after):
        return None
    if not all(re.fullmatch(_WORD, word) for word in words) or after.casefold() in _ORDINALS:
        return None
    if words and (size := _multiplier(words[0], multipliers)):
        scale, words = size, words[1:]
    if words and _key(words[-1]) in _SIDES:
        sign *= _SIDES[_key(words.pop())]
    rest = " ".join(words)
    if lead == "$" and is_money(rest):  # $5 CAD
        lead = ""
    units = dict.fromkeys(CURRENCIES.get(_key(part), part) for part in (lead, rest) if part)
    return Affix(sign, scale, " ".join(units))


def _multiplier(word: str, doubtful: dict[str, float]) -> float | None:
    key = _key(word)
    return 0.01 if key in ("%", "percent") else MULTIPLIERS.get(key) or doubtful.get(key.lower())
