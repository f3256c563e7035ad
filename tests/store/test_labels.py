"""Whose label counts, and labels' way to a file and back."""

import pandas as pd
import pytest
from support.traffic import chat, turn

import pepe_nb as pn
from pepe_nb.store.filters import TraceFilter
from pepe_nb.traces.label import SourceVerdict

NOTE = '=SUM(A1) "São Paulo", 007;\nnext line'


def traffic():
    reward = SourceVerdict(label="bad", note="reward 0", whole=True, made_from=("reward",))
    return [
        *(turn(key, source="bench", verdict=reward) for key in ("a1", "a2")),
        turn("b1", source="web", verdict=SourceVerdict(label="good")),
        *(turn(key) for key in ("b2", "c1")),
    ]


@pytest.fixture(autouse=True)
def stored(store):
    store.add(traffic())


def shown(ws):
    rows = pd.concat([ws.traces(), ws.conversations()]).dropna(subset="label")
    for label in ("good", "bad"):
        matching = [*ws.traces(label=label).id, *ws.conversations(label=label).id]
        assert matching == rows.id[rows.label == label].tolist()
    assert dict(ws.labels(rows)[["id", "label"]].values) == dict(rows[["id", "label"]].values)
    return {label: " ".join(ids) for label, ids in rows.groupby("label").id}


def test_a_source_s_verdict_is_a_label(ws):
    assert ws.labels()[["id", "label", "by"]].values.tolist() == [
        ["conv-a", "bad", "bench"],
        ["b1", "good", "web"],
    ]
    assert shown(ws) == {"bad": "a1 a2 conv-a", "good": "b1"}
    assert ws.traces(label="none").id.tolist() == ["b2", "c1"]
    assert ws._home.traces.labels.of("a2").made_from == ("reward",)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"conv-a": "good"}, {"good": "a1 a2 b1 conv-a"}),
        ({"a1": "good"}, {"bad": "a2 conv-a", "good": "a1 b1"}),
        ({"a1": "good", "a2": "good"}, {"good": "a1 a2 b1 conv-a"}),
        ({"b2": "bad"}, {"bad": "a1 a2 b2 conv-a conv-b", "good": "b1"}),
        ({"b2": "good", "c1": "good"}, {"bad": "a1 a2 conv-a", "good": "b1 b2 c1 conv-b conv-c"}),
        ({"conv-b": "bad", "b2": "good"}, {"bad": "a1 a2 b1 conv-a conv-b", "good": "b2"}),
    ],
)
def test_a_person_wins_even_after_a_new_import_until_it_is_cleared(ws, store, given, expected):
    before = shown(ws)
    for key, label in given.items():
        ws.label(key, label)
    store.add(traffic())
    assert shown(ws) == expected
    ws.label(list(given), None)
    assert shown(ws) == before


def test_a_new_turn_inherits_or_unsettles(ws, store):
    ws.label(["conv-b", "c1"], "good")
    store.add([turn("b3"), turn("c2")])
    assert shown(ws)["good"] == "b1 b2 c1 b3 conv-b"


def test_notes_and_tags_stay_until_replaced_and_are_found(ws):
    ws.label(ws.conversations(conversation="conv-b"), "bad", note="Refunded twice", tags="money", by="ana")
    ws.label(ws.conversation("b1"), " Good ", by="ana")
    [row] = ws.labels(["conv-a", "conv-b"], find="twice").to_dict("records")
    assert [row[key] for key in ("id", "label", "note", "tags")] == [
        "conv-b",
        "good",
        "Refunded twice",
        ["money"],
    ]
    assert abs(row["at"] - pd.Timestamp.now("UTC")) < pd.Timedelta(minutes=5)
    assert ws.traces(find="REFUNDED money b2").id.tolist() == ["b2"]

    ws.label("conv-b", "good", note="", tags=[], by="ana")
    assert ws.traces(find="twice").empty
    ws.label("a1", None, note="Read again")
    assert ws.labels("a1")[["label", "note"]].values.tolist() == [["bad", "Read again"]]


def test_counts_of_a_search_follow_the_labels(ws, store):
    def counts():
        labels = (None, "good", "bad", "none", ["good", "bad"])
        return [store.count(TraceFilter(find="ask", label=label)) for label in labels]

    assert counts() == [5, 1, 2, 2, 3]
    ws.label("c1", "good")
    assert counts() == [5, 2, 2, 1, 4]
    assert store.conversation_count(TraceFilter(find="ask", label="good")) == 1


def test_the_latest_person_counts_and_the_other_is_kept(ws):
    ws.label("c1", "good", by="ana")
    ws.label("c1", "bad", by="bo")
    assert ws.labels("c1").by.tolist() == ["bo"]
    assert ws.labels("c1", every=True).by.tolist() == ["bo", "ana"]
    ws.label("c1", None, by="bo")
    assert ws.labels("c1", every=True).by.tolist() == ["ana"]


@pytest.mark.parametrize("in_a_sheet", [False, True])
def test_editing_a_note_is_no_new_verdict(ws, tmp_path, in_a_sheet):
    ws.label("c1", "good", by="ana")
    ws.label("c1", "bad", by="bo")
    for note in ("Polite", "Polite and brief"):
        if in_a_sheet:
            ws.import_labels(ws.labels("c1", every=True).query("by == 'ana'").assign(note=note))
        else:
            ws.label("c1", "good", note=note, tags="tone", by="ana")
    other = pn.Workspace(tmp_path / "other")
    other._home.traces.add(traffic())
    other.import_labels(ws.export_labels(tmp_path / "labels.csv"))
    for home in (ws, other):
        assert home.labels("c1", every=True).by.tolist() == ["bo", "ana"]
        assert home.labels("c1", every=True).note[1] == "Polite and brief"
        assert home.traces(label="bad").id.tolist() == ["a1", "a2", "c1"]
    ws.label("c1", "good", by="ana")
    assert ws.labels("c1").by.tolist() == ["ana"]


def test_a_wrong_label_or_id_stores_nothing(ws):
    with pytest.raises(pn.PepeError, match='"good" or "bad", not \'fine\''):
        ws.label("c1", "fine")
    with pytest.raises(pn.PepeError, match="No trace has the id 'zz'"):
        ws.label(["c1", "zz"], "bad")
    with pytest.raises(pn.PepeError, match="Did you mean 'bad'"):
        ws.traces(label="badd")
    assert len(ws.labels()) == 2


def test_a_benchmark_s_reward_arrives_as_a_label(tmp_path, log):
    ws = pn.Workspace(tmp_path / "other")
    ws.import_traces(log(*({"id": n, "reward": n, "messages": chat("Hi", "Yes")} for n in (0, 1))))
    assert ws.conversations()[["label", "outcome"]].values.tolist() == [["bad", "ok"], ["good", "ok"]]


@pytest.mark.parametrize("ending", ["csv", "xlsx", "jsonl", "parquet"])
def test_to_a_file_and_into_another_home(ws, tmp_path, ending):
    ws.label("conv-a", "good", note=NOTE, tags=["a, b", "é"], by="ana")
    ws.label("c1", "bad", note="N/A", by="007")
    path = ws.export_labels(tmp_path / f"labels.{ending}")
    assert set(ws.import_labels(path).change) == {"same"}

    other = pn.Workspace(tmp_path / "other")
    with pytest.warns(pn.PepeWarning, match="counts once its trace is imported"):
        other.import_labels(path)
    other._home.traces.add(traffic())
    assert shown(other) == shown(ws)
    assert other.labels(every=True).equals(ws.labels(every=True))


def test_a_sheet_that_nobody_filled_in_is_pointed_out(ws, tmp_path):
    with pytest.warns(pn.PepeWarning, match="no labels"):
        assert ws.import_labels(ws.export_labels(tmp_path / "sheet.csv", ["b2"])).empty


def test_a_colleague_fills_in_a_sheet(ws, tmp_path):
    ws.label("c1", "good", by="ana")
    path = ws.export_labels(tmp_path / "sheet.csv", ["conv-a", "conv-b", "b2", "c1"])
    sheet = pd.read_csv(path, dtype=str).set_index("id")
    assert sheet.prompt.tolist() == ["ask a1", "ask b1", "ask b2", "ask c1"]
    sheet.loc["conv-a", "label"] = "good"
    sheet.loc["b2", ["label", "tags"]] = ["Bad ", "tone; money"]
    sheet.loc["c1", "note"] = "Brief"
    sheet.rename(columns=str.title).to_csv(path)

    assert dict(ws.import_labels(path, by="bo")[["id", "change"]].values) == {
        "conv-a": "added",
        "b2": "added",
        "c1": "changed",
    }
    assert ws.labels(["conv-a", "b2", "c1"])[["label", "tags", "by"]].values.tolist() == [
        ["good", [], "bo"],
        ["bad", ["tone", "money"], "bo"],
        ["good", [], "ana"],
    ]

    ws.label("c1", "bad", by="ana")
    assert ws.import_labels(path, by="bo").change.tolist() == ["same", "same", "older"]
    assert ws.labels("c1")[["label", "note"]].values.tolist() == [["bad", "Brief"]]


def taken(ws, form, folder, ids):
    """The labels as a frame, perhaps after a file, or after a spreadsheet that drops parts of a second."""
    if form == "frame":
        return ws.labels(ids).set_index("id")
    path = ws.export_labels(folder / ("sheet.xlsx" if form == "xlsx" else "sheet.csv"), ids)
    sheet = (
        pd.read_excel(path, dtype=object) if form == "xlsx" else pd.read_csv(path, dtype=object)
    ).set_index("id")
    return sheet.assign(at=sheet["at"].str[:19], edited=sheet.edited.str[:19]) if form == "rounded" else sheet


@pytest.mark.parametrize("form", ["frame", "csv", "xlsx", "rounded"])
def test_an_old_table_applies_only_what_was_changed_in_it(ws, tmp_path, form):
    ids = ["a1", "a2", "b1", "c1"]
    ws.label(ids, "good", note="First", by="ana")
    sheet = taken(ws, form, tmp_path, ids)
    sheet.loc["a1", "note"] = "Edited"
    sheet.loc["a2", "label"] = "bad"
    ws.label("a1", "bad", tags=["tone"], by="ana")
    ws.label("b1", "bad", note="Second", by="ana")
    ws.label("c1", None)
    ws.label("b2", "bad", by="ana")

    changes = ws.import_labels(sheet)

    assert dict(changes[["id", "change"]].values) == {
        "a1": "changed",
        "a2": "changed",
        "b1": "older",
        "c1": "older",
    }
    now = ws.labels(every=True).query("by == 'ana'").sort_values("id").fillna("")
    assert now[["id", "label", "note", "tags"]].values.tolist() == [
        ["a1", "bad", "Edited", ["tone"]],
        ["a2", "bad", "First", []],
        ["b1", "bad", "Second", []],
        ["b2", "bad", "", []],
    ]


@pytest.mark.parametrize("form", ["frame", "csv", "xlsx", "rounded"])
def test_a_true_conflict_shows_both_values_and_stores_nothing(ws, tmp_path, form):
    ws.label(["a1", "c1"], "good", note="First", by="ana")
    sheet = taken(ws, form, tmp_path, ["a1", "c1"]).assign(note="Theirs")
    ws.label("c1", "good", note="Ours", by="ana")
    with pytest.raises(pn.PepeError, match="ana's note for c1 is 'Theirs' in the table, and 'Ours' here"):
        ws.import_labels(sheet)
    assert ws.labels(["a1", "c1"]).note.tolist() == ["First", "Ours"]


def test_a_row_that_was_blank_does_not_overwrite_a_label_made_since(ws, tmp_path):
    sheet = taken(ws, "csv", tmp_path, ["b2", "c1"]).assign(label="good")
    ws.label("c1", "bad", note="Refunded twice", by="ana")
    with pytest.raises(pn.PepeError, match="label for c1 is 'good' in the table, and 'bad' here"):
        ws.import_labels(sheet, by="ana")

    sheet.loc["c1", "label"] = "bad"
    ws.import_labels(sheet, by="ana")
    assert ws.labels(["b2", "c1"]).fillna("").note.tolist() == ["", "Refunded twice"]


def test_an_inherited_label_in_an_old_frame_does_not_become_the_turn_s_own(ws):
    ws.label("conv-a", "good", by="ana")
    frame = ws.labels(["a1", "a2"])
    ws.label("conv-a", "bad", by="ana")
    assert ws.import_labels(frame).empty
    assert ws.labels(["a1", "a2"]).label.tolist() == ["bad", "bad"]


def test_a_table_with_no_times_sets_its_columns_and_leaves_the_rest(ws):
    ws.label("c1", "good", note="Kept", tags=["tone"], by="ana")
    ws.import_labels(pd.DataFrame({"id": ["c1"], "label": ["bad"]}), by="ana")
    assert ws.labels("c1")[["label", "note", "tags"]].values.tolist() == [["bad", "Kept", ["tone"]]]


def test_a_table_stripped_of_its_times_does_not_bring_an_old_label_back(ws):
    ws.label("c1", "good", by="ana")
    sheet = ws.labels("c1")[["id", "label", "note", "by"]]
    ws.label("c1", "bad", note="Refunded twice", by="ana")
    with pytest.raises(pn.PepeError, match=r"(?s)'good' in the table, and 'bad' here.*empty in the table"):
        ws.import_labels(sheet)
    assert ws.labels("c1")[["label", "note"]].values.tolist() == [["bad", "Refunded twice"]]


def test_a_note_that_was_replaced_stays_in_no_file(ws):
    ws.label("c1", "bad", note="Zelphine complained " * 500)
    ws.label("c1", "bad", note="A complaint")
    assert b"Zelphine" not in (ws.home / "pepe_nb" / "store.db").read_bytes()


def test_the_frame_of_labels_comes_back_unchanged(ws):
    ws.label("a1", None, note="Only a note")
    ws.label("c1", "bad")
    before = ws.labels(every=True)
    ws.import_labels(ws.labels())
    assert ws.labels(every=True).equals(before)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"id": ["c1", "b2"], "label": ["good", "meh"]}, r"row \d: A label is"),
        ({"id": ["c1", ""], "label": ["good", "bad"]}, "id is empty"),
        ({"id": ["c1", "c1"], "label": ["good", "bad"]}, "label c1 differently"),
        ({"id": ["c1"], "verdict": ["good"]}, "needs the columns id and label"),
    ],
)
def test_a_wrong_table_stores_nothing(ws, columns, message):
    with pytest.raises(pn.PepeError, match=message):
        ws.import_labels(pd.DataFrame(columns))
    assert len(ws.labels()) == 2


def test_a_workbook_may_have_a_sheet_of_remarks(ws, tmp_path):
    with ws.record("Hi") as turn:
        turn.reply = "Hello."
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Read me": ["Label each row."]}).to_excel(book, sheet_name="About", index=False)
        pd.DataFrame({"id": [turn.trace.id], "label": ["bad"]}).to_excel(book, index=False)
    assert list(ws.import_labels(tmp_path / "a.xlsx").change) == ["added"]
