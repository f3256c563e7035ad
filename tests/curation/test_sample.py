import pytest

import pepe_nb as pn
from pepe_nb.traces.step import Step


@pytest.fixture
def shop(ws):
    def made(count, reply="Here.", **fields):
        return [pn.Trace(prompt="Where?", reply=reply, **fields) for _ in range(count)]

    failed = [Step("tool", "find", "Error: down", status="error")]
    ws._home.traces.add(
        [
            *made(200, tools=["find"]),
            *made(1, tools=["refund"]),
            *made(1, steps=failed),
            *made(1, "", tools=["find"]),
            *made(5, tools=["replayed"], source="eval"),
        ]
    )
    return ws


@pytest.mark.parametrize("per", ["conversation", "turn"])
def test_rare_tools_and_flags_are_in_a_small_sample(shop, per):
    for seed in range(3):
        picked = shop.sample(4, seed=seed, per=per)
        assert set(picked.tools.sum()) == {"find", "refund"}
        assert sorted(picked["flags"].sum()) == ["no_reply", "tool_error"]


def test_the_seed_decides(shop):
    assert (
        shop.sample(seed=1).id.tolist() == shop.sample(seed=1).id.tolist() != shop.sample(seed=2).id.tolist()
    )


def test_what_is_labelled_is_passed_over(shop):
    first = shop.sample(20)
    shop.label(first, "good")
    rest = shop.sample(1000)
    assert len(rest) == rest.id.nunique() == 183 and not set(first.id) & set(rest.id)


def test_filters_and_an_empty_home(shop, tmp_path):
    assert len(shop.sample(tool="refund")) == 1
    assert pn.Workspace(tmp_path / "nothing").sample().dtypes.equals(shop.sample().dtypes)
    with pytest.raises(pn.PepeError, match="per is"):
        shop.sample(per="run")
