"""Ways to damage a file. Each takes a `Random` and the content, and gives new content."""

import io
import json
import re
import struct
import zipfile

_TOKEN = re.compile(rb'"[^"\n]*"|[%@$]?[\w.]+|\s+|.', re.DOTALL)
_ODD_BYTES = [
    b"\0",
    b"\xff",
    b"\xc3",
    b"\r",
    b"\n",
    b"\t",
    b'"',
    b"\\",
    b"\xef\xbb\xbf",
    b"\xff\xfe",
]
_ODD_BYTES += [text.encode() for text in ("é", "²", "٣", "\u2028", "\xa0")]
_ODD_TOKENS = b"""( ) [ ] { } , ; = => -> ? _ - . /* */ // # % @ & ^ := $0 %0 0 -1 1e999 nanf 1-2
    99999999999999999999 2147483648 None True "" "\\ud800" fn let if match type def extern ref meta
    free_var Tensor float32x4 int1 add nn.conv2d split reshape axis=9 [] [[1]] .7 ()""".split()
_ODD_NUMBERS = [0, 1, 2, 255, 2**31 - 1, 2**31, 2**32 - 1, 2**40, 2**63 - 1, 2**63, 2**64 - 1]
_ODD_VALUES = [None, True, -1, 0, 0.5, 2**70, float("nan"), [], [[]], [0], {}, {"a": 1}]
_ODD_VALUES += ["", "x", "-1", "0", "1", "2", "1e9", "nan", "²", "9" * 30, "\ud800"]


def damage_bytes(random, data):
    at, other = random.randint(0, len(data)), random.randint(0, len(data))
    length, form = random.choice([1, 1, 2, 8, 50]), random.randrange(6)
    if form == 0:
        return data[:at]
    if form == 1:
        return data[:at] + data[at + length :]
    if form == 2:
        return data[:at] + data[other : other + length] + data[at:]
    if form == 3:
        return data[:at] + random.choice(_ODD_BYTES) + data[at:]
    new = struct.pack("<Q", random.choice(_ODD_NUMBERS)) if form == 4 else random.randbytes(1)
    return data[:at] + new + data[at + len(new) :]


def damage_tokens(random, data):
    """As a rule a token gives way to a similar one, so that the fault lies deeper than syntax."""
    tokens = _TOKEN.findall(data)
    visible = [at for at, token in enumerate(tokens) if not token.isspace()]
    if not visible:
        return data
    at = random.choice(visible)
    similar = [token for token in tokens if _sort(token) == _sort(tokens[at])]
    tokens[at] = random.choice(random.choice([similar, similar, tokens, _ODD_TOKENS, [b""]]))
    return b"".join(tokens)


def _sort(token):
    first = token[:1]
    return b"0" if first.isdigit() else b"a" if first.isalpha() else first


def damage_json(random, data):
    """Valid JSON, with one value dropped, made odd or taken from elsewhere in the document."""
    try:
        holders, places = [json.loads(data)], []
    except ValueError:
        return damage_tokens(random, data)
    for holder in holders:
        if isinstance(holder, dict | list):
            keys = list(holder) if isinstance(holder, dict) else range(len(holder))
            places += [(holder, key) for key in keys]
            holders += [holder[key] for key in keys]
    if not places:
        return data
    holder, key = random.choice(places)
    if random.random() < 0.15:
        del holder[key]
    else:
        alike = [h[k] for h, k in places if k == key and not isinstance(h[k], dict | list)]
        holder[key] = random.choice(random.choice([alike or _ODD_VALUES, _ODD_VALUES]))
    return json.dumps(holders[0]).encode()


def damage_member(random, data):
    """A sound zip archive with one damaged member, which its checksums would otherwise hide."""
    output = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(output, "w") as target:
        chosen = random.choice(source.namelist())
        for name in source.namelist():
            content = source.read(name)
            if name == chosen:
                by_suffix = {"json": damage_json, "rly": damage_tokens}
                content = by_suffix.get(name.rpartition(".")[2], damage_bytes)(random, content)
            target.writestr(name, content)
    return output.getvalue()
