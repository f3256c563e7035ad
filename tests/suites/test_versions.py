"""A table that was taken earlier, and is saved after the suite has changed."""

import shutil

import pandas as pd
import pytest

import pepe_nb as pn


def case(name, **more):
    return {"name": name, "prompt": f"{name}?", "expect": {"contains": [name], "equals": "007"}} | more


A, B, C, D = map(case, "abcd")
NEWER_B = B | {"expect": {"contains": ["newer"], "equals": "007", "max_cost": 0.5}, "skip": True}


def through(ending, read=None):
    def trip(frame, folder):
        path = pn.export(frame, folder / f"cases.{ending}")
        return read(path) if read else path

    return trip


TRIPS = {
    "frame": lambda frame, folder: frame,
    "records": lambda frame, folder: frame.to_dict("records"),
    "merged": lambda frame, folder: frame.merge(frame[["case_id"]]).set_index("name"),
    "columns": lambda frame, folder: frame[["name", "prompt", "contains", "max_tool_calls"]],
    "csv": through("csv"),
    "xlsx": through("xlsx"),
    "jsonl": through("jsonl"),
    "parquet": through("parquet"),
    "read_csv": through("csv", pd.read_csv),
    "read_excel": through("xlsx", pd.read_excel),
}


@pytest.fixture
def taken(ws, write):
    write([A, B, C])
    return ws.cases("s")


def limited(entry, limit=2):
    return entry | {"expect": entry["expect"] | {"max_tool_calls": limit}}


@pytest.mark.parametrize("trip", TRIPS)
def test_only_what_the_user_changed_is_applied(ws, write, saved, taken, tmp_path, trip):
    write([NEWER_B, C, D])
    ws.cases("s")
    taken.loc[1, "max_tool_calls"] = 2
    ws.save_cases("s", TRIPS[trip](taken.iloc[:2], tmp_path))
    assert saved() == [limited(NEWER_B), D]


@pytest.mark.parametrize("trip", TRIPS)
def test_a_true_conflict_shows_both_values_and_saves_nothing(ws, write, saved, taken, tmp_path, trip):
    write([A, NEWER_B, C])
    taken.at[1, "contains"] = ["mine"]
    edited = TRIPS[trip](taken.assign(max_tool_calls=2), tmp_path)
    with pytest.raises(pn.PepeError, match=r"""'b', contains: the table has \["mine"\].*\["newer"\]"""):
        ws.save_cases("s", edited)
    assert saved() == [A, NEWER_B, C]
    ws.save_cases("s", edited, overwrite=True)
    assert saved()[1]["expect"]["contains"] == ["mine"]


@pytest.mark.parametrize(
    ("newer", "edit", "message"),
    [
        ([A, NEWER_B, C], lambda frame: frame.drop(1), "no row for it, but its contains was changed"),
        ([A, C], lambda frame: frame.assign(skip=True), "'b': the table edits it, but it was removed"),
        ([A | {"expect": {"equals": "007"}}, B, C], lambda frame: frame.assign(equals=None), "with none"),
    ],
)
def test_other_conflicts(ws, write, saved, taken, newer, edit, message):
    write(newer)
    with pytest.raises(pn.PepeError, match=message):
        ws.save_cases("s", edit(taken))
    assert saved() == newer


def test_a_long_conflict_shows_where_the_values_differ(ws, write):
    write([case("a", system_prompt="Be kind. " * 90 + "30 days")])
    taken = ws.cases("s")
    write([case("a", system_prompt="Be kind. " * 90 + "60 days")])
    with pytest.raises(pn.PepeError, match=r"14 days.*60 days"):
        ws.save_cases("s", taken.assign(system_prompt=taken.system_prompt.str.replace("30", "14")))


def test_a_case_is_followed_through_a_rename_and_a_move(ws, write, saved, taken):
    write(newer := [C | {"prompt": "Reworded"}, A | {"name": "renamed"}, B])
    ws.save_cases("s", taken.assign(max_tool_calls=2))
    assert saved() == list(map(limited, newer))


def test_the_same_edit_on_both_sides_is_no_conflict(ws, write, saved, taken):
    write([limited(A), B, C])
    ws.save_cases("s", taken.assign(max_tool_calls=2).iloc[::-1])
    assert saved() == list(map(limited, (C, B, A)))


@pytest.mark.parametrize("trip", ["frame", "csv", "xlsx"])
def test_one_table_is_edited_and_saved_again_and_again(ws, write, saved, tmp_path, trip):
    write([{"prompt": "a", "expect": {"contains": ["a"]}}])
    table = pd.concat(
        [ws.cases("s"), pd.DataFrame({"prompt": ["new"], "contains": [["n"]]})], ignore_index=True
    )
    for limit in (1, 2, 3):
        table["max_tool_calls"] = limit
        table.loc[0, "prompt"] = f"a{limit}"
        ws.save_cases("s", TRIPS[trip](table, tmp_path))
    assert saved() == [
        limited({"prompt": "a3", "expect": {"contains": ["a"]}}, 3),
        limited({"prompt": "new", "expect": {"contains": ["n"]}}, 3),
    ]


def test_a_frame_takes_back_its_own_edit(ws, saved, taken):
    for skip in (True, None):
        taken["skip"] = skip
        ws.save_cases("s", taken)
    assert saved() == [A, B, C]


@pytest.mark.parametrize("trip", ["frame", "csv"])
def test_two_copies_of_one_table_keep_each_others_edits(ws, saved, taken, tmp_path, trip):
    one, two = taken.drop(2), taken.copy()
    one.loc[0, "max_tool_calls"] = two.loc[1, "max_tool_calls"] = 2
    for copy in (one, two):
        ws.save_cases("s", TRIPS[trip](copy, tmp_path))
    assert saved() == [limited(A), limited(B)]


def test_a_copied_row_is_a_new_case(ws, write, saved, taken):
    write([A, NEWER_B, C])
    table = pd.concat([taken, taken.iloc[[0]].assign(name="d", prompt="d?")])
    for _ in range(2):
        ws.save_cases("s", table)
        assert saved() == [A, NEWER_B, C, A | {"name": "d", "prompt": "d?"}]


def test_another_clone_removes_and_overwrites_nothing(ws, write, saved, taken, tmp_path):
    write([A, NEWER_B, C, D])
    shutil.rmtree(ws.home / "pepe_nb" / "versions")
    with pytest.raises(pn.PepeError, match="newer"):
        ws.save_cases("s", taken)
    with pytest.warns(pn.PepeWarning, match="'b', 'd'"):
        ws.save_cases("s", taken.drop(1).assign(max_tool_calls=2))
    assert saved() == [limited(A), NEWER_B, limited(C), D]


def test_importing_an_old_export_keeps_newer_edits(ws, write, saved, taken, tmp_path):
    write([A, NEWER_B, C, D])
    ws.import_cases(pn.export(taken.iloc[1:2].assign(max_tool_calls=2), tmp_path / "a.csv"), "s")
    assert saved() == [A, limited(NEWER_B), C, D]


def test_saving_what_an_import_returned_keeps_the_suites_other_cases(ws, saved, taken):
    imported = ws.import_cases(pd.DataFrame({"question": ["q"], "answer": ["x"]}), "s")
    ws.save_cases("s", imported.assign(max_tool_calls=2))
    assert saved() == [A, B, C, limited({"prompt": "q", "expect": {"equals": "x"}})]


@pytest.fixture(params=[["suite_version"], ["suite", "case_id", "suite_version"]], ids=["ids", "bare"])
def stripped(request):
    return lambda frame: pd.DataFrame(frame.drop(columns=request.param).to_dict("records"))


@pytest.mark.parametrize("trip", ["frame", "records", "csv", "read_excel"])
def test_a_table_with_no_version_loses_nothing_newer(ws, write, saved, taken, tmp_path, stripped, trip):
    write([A, B, C, D])
    ws.cases("s")
    for _ in range(2):
        with pytest.warns(pn.PepeWarning, match="overwrite=True.*'d'"):
            ws.save_cases("s", TRIPS[trip](stripped(taken).assign(max_tool_calls=2), tmp_path))
        assert saved() == [*map(limited, (A, B, C)), D]
    write(newer := [limited(A), limited(B, 5), limited(C), D])
    ws.cases("s")
    table = TRIPS[trip](stripped(taken).assign(max_tool_calls=3), tmp_path)
    with pytest.raises(pn.PepeError, match=r"(?s)no suite_version.*'b', max_tool_calls.* 3.* 5"):
        ws.save_cases("s", table)
    assert saved() == newer
    ws.save_cases("s", table, overwrite=True)
    assert saved() == [limited(each, 3) for each in (A, B, C)]


def test_a_table_with_no_version_is_applied_where_nothing_has_changed(ws, saved, taken, stripped):
    ws.save_cases("s", stripped(taken).assign(equals="008"))
    assert [each["expect"]["equals"] for each in saved()] == ["008"] * 3


def test_a_table_of_a_few_columns_drops_no_check_unless_it_is_to_overwrite(ws, saved, taken):
    table = pd.DataFrame({"name": list("abc"), "prompt": ["a?", "b?", "c?"], "contains": list("abc")})
    ws.save_cases("s", table)
    assert saved() == [A, B, C]
    ws.save_cases("s", table, overwrite=True)
    assert [each["expect"] for each in saved()] == [{"contains": [name]} for name in "abc"]


def test_a_table_from_elsewhere_changes_no_cell(ws, write, saved):
    write([A, B])
    with pytest.raises(pn.PepeError, match="'a', contains"):
        ws.save_cases("s", pd.DataFrame({"name": ["a"], "prompt": ["a?"], "contains": ["z"]}))
    assert saved() == [A, B]


@pytest.mark.filterwarnings("ignore::pepe_nb.notes.PepeWarning")
@pytest.mark.parametrize("trip", ["frame", "csv"])
def test_a_table_made_by_hand_edits_and_removes_its_own_cases_only(ws, write, saved, tmp_path, trip):
    def save(prompts, phrase):
        ws.save_cases("s", TRIPS[trip](pd.DataFrame({"prompt": list(prompts), "contains": phrase}), tmp_path))

    save("pqr", "one")
    write([*saved(), D])
    save("pqr", "two")
    save("pr", "three")
    assert saved() == [*({"prompt": each, "expect": {"contains": ["three"]}} for each in "pr"), D]


def test_a_bundled_suite_is_copied_by_its_first_save(ws):
    taken = ws.cases("smoke")
    ws.save_cases("smoke", taken.iloc[1:])
    assert list(ws.cases("smoke").name) == list(taken.name[1:])


def test_a_row_and_its_copy_are_edited_apart(ws, saved, taken):
    ws.save_cases("s", taken.iloc[[0, 0, 1, 2]].assign(max_tool_calls=[1, 2, None, None]))
    assert saved() == [limited(A, 1), limited(A, 2), B, C]
