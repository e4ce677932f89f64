"""Only the names that Dynamo has installed are shortened."""

from dynascope.text.names import Shortener

UUID = "12345678_1234_1234_1234_123456789abc"


def test_a_name_that_only_looks_like_torchs_stays():
    value, shorten = object(), Shortener()
    torchs = f"_{id(value)}_c0"
    text = f"stats_20240101_c3 + {torchs} + '__compiled_fn_7_{UUID}' + __resume_at_2_3_{UUID}"
    with shorten.within({"stats_20240101_c3": value, torchs: value, f"__resume_at_2_3_{UUID}": print}):
        assert (
            shorten(text) == f"stats_20240101_c3 + __object_c0 + '__compiled_fn_7_{UUID}' + __resume_at_2_3"
        )


def test_a_short_name_never_shadows_a_global():
    shorten = Shortener()
    with shorten.within({"__compiled_fn_1": "the user's"}):
        assert shorten.graph_name(f"__compiled_fn_1_{UUID}") == "__compiled_fn_1_2"


def test_an_address_goes_unless_it_is_in_a_string():
    text = "L['a'] == '<f at 0x7f0012345678>', type=<function f at 0x7f0012345678>"
    assert Shortener()(text) == "L['a'] == '<f at 0x7f0012345678>', type=<function f>"
    assert Shortener()("bad record at 0xDEADBEEF, in shard 3") == "bad record at 0xDEADBEEF, in shard 3"
