"""gpt2-japanese's and GPTSAN's cleaning: addresses, phone numbers, dates and prices become tags.

The plain expressions for e-mail and prices take quadratic and exponential time. These find the
same matches in linear time.
"""

import re

from longloom.tokenize.japanese.rewriting import MARKS

_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_URL = re.compile(r"(?:https?|ftp)://[-\w.!~*'();/?:@&=+$,%#]+", re.ASCII)
_EMAIL = re.compile(r"[\w.+]*+(@[-\w]+(?:\.[A-Za-z]+)*)|[\w.+]++", re.ASCII)
_TELEPHONE = re.compile(r"\(?\d{2,4}[-()]?\d{2,4}[-)]?\d{3,4}", re.ASCII)
_DATE = (
    r"(?:[12]\d{3}[-/年]){0,99}(?:0?[1-9]|1[0-2])[-/月](?:(?:0?[1-9]|[12][0-9]|3[01])日?)*"
    r"(?:\d{1,2}|:|\([日月火水木金土]\)%s)*"
)
_DATES = {False: re.compile(_DATE % ""), True: re.compile(_DATE % "|[㈰㈪㈫㈬㈭㈮㈯]")}
_UNITS = "千万億"
_CURRENCY = "(?:円|ドル|ユーロ)"
_PRICE = re.compile(
    rf"(?<![\d,{_UNITS}])([\d,{_UNITS}]*+){_CURRENCY}(?:千?万?{_CURRENCY})*"
    r"(?:\(税込\)|\(税抜\)|\+tax)*"
)
_BLOCKS = f"[\u2500-\u259f{MARKS['<BLOCK>']}]"


def clean(text: str, swe: bool, read_tags: bool) -> str:
    if not swe:
        text = text.translate(_NARROW)
    text = _URL.sub(MARKS["<URL>"], text)
    text = _EMAIL.sub(lambda found: MARKS["<EMAIL>"] if found[1] else found[0], text)
    text = _TELEPHONE.sub(MARKS["<TEL>"], text)
    text = _DATES[swe].sub(MARKS["<DATE>"], text)
    text = _PRICE.sub(lambda found: found[1][: _amount_start(found[1])] + MARKS["<PRICE>"], text)
    blocks = f"(?:{_BLOCKS}|<BLOCK>)+" if read_tags else f"{_BLOCKS}+"
    return re.sub(blocks, MARKS["<BLOCK>"], text) if swe else text


def _amount_start(text: str) -> int:
    """Returns where the longest amount starts that ends the text."""
    multipliers = [word for word in ("", "千", "万", "千万") if text.endswith(word)]
    return min(_units_start(text.removesuffix(word)) for word in multipliers)


def _units_start(text: str) -> int:
    """Going left, each whole number may have a unit before it, none smaller than the last."""
    start, least = len(text), 0
    for number in reversed(re.split(f"[{_UNITS}]", text)):
        skipped = _number_start(number)
        start -= len(number) - skipped
        if skipped or not start or _UNITS.index(text[start - 1]) < least:
            break
        start, least = start - 1, _UNITS.index(text[start - 1])
    return start


def _number_start(text: str) -> int:
    """Returns where the longest run of numbers starts that ends a text of digits and commas.

    A number is 0, or 1-9 and digits, or 1-9, up to two digits and groups of a comma and three.
    """
    size = len(text)
    # Whether the rest is numbers; digits and then numbers; groups and then numbers.
    numbers, digits, groups = ([False] * (size + 5) for _ in range(3))
    numbers[size] = digits[size] = True
    for i in reversed(range(size)):
        if text[i] == ",":
            groups[i] = text[i + 1 : i + 4].isdecimal() and (numbers[i + 4] or groups[i + 4])
            continue
        if text[i] in "123456789":
            comma = text.find(",", i, i + 4)
            numbers[i] = digits[i + 1] or (comma > 0 and groups[comma])
        else:
            numbers[i] = text[i] == "0" and numbers[i + 1]
        digits[i] = numbers[i] or digits[i + 1]
    return numbers.index(True)
