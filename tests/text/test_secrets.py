"""Which values are masked, and that nothing else is."""

import json

import pytest

from dynascope.text.secrets import Secrets, is_secret_name

TOKEN = "hf_" + "a1B2c3D4" * 12


@pytest.mark.parametrize(
    "name",
    [
        "HF_TOKEN",
        "AWS_SECRET_ACCESS_KEY",
        "wandb_api_key",
        "PGPASSWORD",
        "DB_PASS",
        "GITHUB_PAT",
        "MYSQL_PWD",
    ],
)
def test_names_that_suggest_a_secret(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name",
    [
        "PWD",
        "PATH",
        "TOKENIZERS_PARALLELISM",
        "MAX_TOKENS",
        "SSH_AUTH_SOCK",
        "HF_TOKEN_PATH",
        "AUTHOR",
        "MONKEY",
        "KEY_DTYPE",
    ],
)
def test_names_that_do_not(name):
    assert not is_secret_name(name)


@pytest.mark.parametrize(
    "value", [TOKEN, "pa'ss\"wo\\rd1", "mot de passe é1", "line one\nline two 3", "postgres", "42"]
)
@pytest.mark.parametrize("spell", [repr, lambda value: repr(value.encode())])
@pytest.mark.parametrize("store", [str, json.dumps])
def test_a_guard_does_not_give_the_value_away(value, spell, store):
    secrets = Secrets().learn({"DB_PASSWORD": value})
    guard = "G['os'].environ._data[b'DB_PASSWORD'] == "
    masked = secrets.mask(store(guard + spell(value)))
    masked = json.loads(masked) if store is json.dumps else masked
    assert masked.removeprefix(guard).strip("b'\"") == "<masked DB_PASSWORD>"
    assert list(secrets.masked) == ["DB_PASSWORD"]


def test_a_value_that_was_cut_short():
    assert Secrets().learn({"HF_TOKEN": TOKEN}).mask(f"'{TOKEN[:70]}...") == "'<masked HF_TOKEN>..."


def test_an_ordinary_word_stays_where_it_is_the_programs_own():
    secrets = Secrets().learn({"PASSWORD": "functions", "USE_AUTH": "true", "KEY": "x"})
    text = """{"functions": true} def functions(L): L['x'] == 'true'"""
    assert (secrets.mask(text), secrets.masked) == (text, {})


def test_a_log_names_its_own_secrets():
    secrets = Secrets()
    secrets.learn_from(f"G['os'].environ._data[b'HF_TOKEN'] == b'{TOKEN}'")
    assert secrets.mask(f"Bearer {TOKEN}") == "Bearer <masked HF_TOKEN>"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("mysecretword", "'postgres://app:mysecretword@db'"),
        ("sk-Live9f8e7d6c5b4a3210f", "g_sk_live9f8e7d6c5b4a3210f_"),
    ],
)
def test_a_secret_inside_other_text(value, text):
    assert value[-8:] not in Secrets().learn({"DB_PASSWORD": value}).mask(text)


def test_a_global_in_a_log_that_is_named_like_a_secret():
    secrets = Secrets()
    secrets.learn_from(f"G['TOKEN'] == '{TOKEN}' and G['EOS_TOKEN'] == 'end'")
    assert secrets.mask(f"{TOKEN} 'end'") == "<masked TOKEN> 'end'"
