import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from proxy.masking import Masker
from proxy.protocols import wire

MASKER = Masker()
# Made up, and in pieces so that no scanner takes this file for a leak.
NOISE = "Zq7" * 14
PEM = "-----BEGIN RSA " + "PRIVATE KEY-----"
SECRETS = [
    ("{}", f"sk-{NOISE}"),
    ("key {} here", f"sk-ant-api03-{NOISE}"),
    ("line\n{}\n", f"ghp_{NOISE}"),
    ("鍵は{}です", f"nl-{NOISE}_"),
    ("\x1b[32m{}\x1b[0m", "AKIA" + "Q7" * 8),
    ("Cookie: {}", f"eyJ{NOISE}.eyJ{NOISE}.{NOISE}"),
    ("curl -H 'Authorization: Bearer {}' url", NOISE),
    ("postgresql://ann:{}@db/log", "hunter2"),
    ("s3://ann:{}@bucket", "hunter2"),
    ("DB_PASSWORD={}\nDEBUG=1", "hunter2"),
    ("export API_KEY={}; make", "pa$sword"),
    ("db:\n  password: {}\n", "hunter22"),
    ("my password is {}", "hunter22"),
    ("mysql --password {} log", "2hunter"),
    ('client_secret = "{}"', "a&b(c);d,e"),
    ('{{"apiKey": "{}"}}', "opensesame"),
    ("x-api-key: {}", NOISE),
    ("AccountKey={};Suffix=x", NOISE + "=="),
    ("Server=db;password={};", "opensesame"),
    (PEM + "{}-----END", f"\n{NOISE}\n{NOISE}=\n"),
    (PEM + "{}-----END", f"\n     2\tProc-Type: 4,ENCRYPTED\n     3→{NOISE}\n     4\t"),
]


@pytest.mark.parametrize(("context", "secret"), SECRETS)
def test_a_secret_is_masked_and_its_context_stays(context, secret):
    text, masked = context.format(secret), context.format("[masked]")
    assert MASKER.mask_text(text) == masked
    # A tool call's arguments are JSON inside JSON.
    assert json.loads(MASKER.mask_text(json.dumps(text, ensure_ascii=False))) == masked


def test_a_secret_in_a_field_of_its_own_is_masked():
    call = {"input": {"password": "opensesame"}, "max_token": 12345678}
    masked = call | {"input": {"password": "[masked]"}}
    assert wire.decode(MASKER.mask_json(wire.encode(call))) == masked


@pytest.mark.parametrize(
    "text",
    [
        "def login(password: SecretStr): return call(token=self.token)",
        'export TOKEN="$(cat token)" API_KEY=$OPENAI_API_KEY',
        "pip install scikit-learn sk-learn; see task-0123456789abcdefgh",
        "commit 3f786850e387550fdab836ed7e6dc881de23001b at http://localhost:8000/a@b",
        f"Payment methods:\npm_{NOISE}",
        f"A file that starts with {PEM} is a key.",
    ],
)
def test_ordinary_text_is_untouched(text):
    assert MASKER.mask_text(text) == text


def test_a_known_key_is_masked_even_without_guessing():
    masker = Masker(['odd"key-of-ours', "none", "12345678"], guess=False)
    body = {"text": f'odd"key-of-ours none sk-{NOISE}', "created": 1712345678}
    masked = body | {"text": f"[masked] none sk-{NOISE}"}
    assert wire.decode(masker.mask_json(wire.encode(body))) == masked


pieces = st.sampled_from(
    [*"\\\"'\n\r\t\0 -:=@é", "pm_", "k_", "l-", "sk-", "n", NOISE, PEM, "TOKEN", "a://b:"]
)
texts = st.lists(pieces, max_size=8).map("".join)


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(st.lists(texts | st.dictionaries(texts, texts, max_size=1), max_size=3))
@example(["token=\\", 12345678])
def test_masking_keeps_json_valid_and_its_shape(value):
    masked = wire.decode(MASKER.mask_json(wire.encode(value)))
    assert list(map(type, masked)) == list(map(type, value))
