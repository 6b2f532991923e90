"""Which tables are text, and that their sentences arrive whole."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from table_helpers import labels_of, read, written
from text_helpers import tickets

import ccgjax
from ccgjax import InputError
from ccgjax.data.cache import keeping_nothing
from ccgjax.data.forms import InputForm
from ccgjax.data.inputs import read_inputs

pytestmark = pytest.mark.usefixtures("workplace")
TEXT, INTENT = tickets(60).values()
CHANNEL = np.random.default_rng(0).choice(["web", "app", "mail"], 60).tolist()
DATES = pd.date_range("2024-01-01", periods=60).astype(str).tolist()


def sentences_of(rows):
    return rows[np.arange(len(rows))].tolist()


def unlabelled(source, like):
    names, x, notes = read_inputs(source, like)
    return [name.rpartition(":")[2] for name in names], sentences_of(x), list(notes)


@pytest.mark.parametrize("form", ["csv", "tsv", "xlsx", "jsonl", "parquet"])
def test_sentences_are_the_same_in_every_format(form):
    odd = ['She said "no", twice;\nthen left', "NA", "007", "1.50", "卡 💳", "word " * 6000 + "end"]
    part = read(written({"text": [*odd, *TEXT[6:]], "intent": INTENT}, form))
    assert part.form.is_text and sentences_of(part.x) == [*odd, *TEXT[6:]]
    assert labels_of(part) == INTENT and "Read as sentences: column 'text'." in part.notes
    assert InputForm.from_json(part.form.as_json()) == part.form


def test_a_long_document_is_read_whole():
    texts = ["word " * 40_000 + "end", "", *TEXT[2:]]
    part = read(written({"intent": INTENT, "text": texts}))
    assert sentences_of(part.x) == [texts[0], *TEXT[2:]]


@pytest.mark.parametrize(
    ("columns", "text"),
    [
        ({"id": range(60), "created": DATES, "frage": TEXT}, "frage"),
        ({"ticket": range(100, 160), "frage": TEXT, "empty": [None] * 60}, "frage"),
        ({"utterance": ["hello", "thank you", "bye for now"] * 20}, "utterance"),
        ({"product": [f"{a}x {b}y" for a in "abcdef" for b in "abcdefghij"]}, "product"),
        ({"问题": [f"我的银行卡在哪里{i}" for i in range(6)]}, "问题"),
        ({"frage": TEXT[:6]}, "frage"),
    ],
)
def test_the_column_of_sentences_is_found(columns, text):
    part = read(written(columns | {"intent": INTENT[: len(columns[text])]}))
    assert sentences_of(part.x) == [cell.strip() for cell in columns[text]]
    left = "".join(note for note in part.notes if note.startswith("Left out"))
    assert [name for name in columns if repr(name) not in left] == [text]


@pytest.mark.parametrize(
    ("columns", "inputs"),
    [
        ({"channel": CHANNEL, "name": TEXT}, ["channel"]),
        ({"channel": CHANNEL, "home address": TEXT}, ["channel"]),
        ({"answer": ["I do not agree", "I agree with it", "I do not know"] * 20}, ["answer"]),
        ({"step": range(60), "name": [f"Ann B{chr(97 + i % 26)}{i}" for i in range(60)]}, ["step"]),
    ],
)
def test_a_table_with_inputs_of_its_own_stays_a_table(columns, inputs):
    part = read(written(columns | {"intent": INTENT}))
    assert not part.form.is_text and list(part.schema.inputs) == inputs


@pytest.mark.parametrize("form", ["csv", "xlsx", "jsonl", "parquet"])
def test_every_text_and_every_useful_column_is_an_input(form):
    subjects, amounts = (
        [f"about {text[:18]} {i}" for i, text in enumerate(TEXT)],
        np.arange(60) % 7 / 2,
    )
    columns = {"id": range(60), "subject": subjects, "amount": amounts, "body": [None, *TEXT[1:]]}
    part = read(written(columns | {"channel": CHANNEL, "intent": INTENT}, form))
    assert part.x["texts"].T.tolist() == [subjects, ["", *TEXT[1:]]]
    one_hot = np.array(CHANNEL)[:, None] == ["app", "mail", "web"]
    np.testing.assert_array_equal(part.x["columns"], np.c_[amounts, one_hot])


def test_flags_overrule_the_choice_or_are_refused():
    path = written({"channel": CHANNEL, "text": TEXT, "intent": INTENT})
    for flags in ({"ignore": ["text"]}, {"keep": ["channel"]}, {"categorical": ["text"]}):
        assert "channel" in read(path, **flags).schema.inputs
    assert sentences_of(read(path, text_column="text").x) == TEXT
    assert read(path, text_column="text", keep=["channel"]).form.columns == 3
    assert read(written({"n": 1.5, "name": TEXT, "y": INTENT}, stem="u"), keep=["name"]).form.texts
    for flags, cause in [
        ({"text_column": "intent", "label": "intent"}, "also the label"),
        ({"text_column": "text", "ignore": ["text"]}, "also left out"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(path, **flags)
    with pytest.raises(InputError, match="no column left"):
        read(written({"code": [f"A{i}x" for i in range(60)], "intent": INTENT}))


def test_the_label_may_come_before_the_sentences():
    part = read(written({"id": range(60), "intent": INTENT, "text": TEXT}))
    assert (sentences_of(part.x), labels_of(part)) == (TEXT, INTENT)
    Path("sms.txt").write_text("".join(map("{}\t{}\n".format, INTENT, TEXT)))
    part = read("sms.txt")
    assert (sentences_of(part.x), labels_of(part)) == (TEXT, INTENT)
    assert unlabelled("sms.txt", part.form)[1] == TEXT


def test_a_quote_that_is_never_closed_swallows_no_rows_of_a_tsv():
    texts = [*TEXT[:5], '"Great card, he said', *TEXT[6:9], 'a 5" card', *TEXT[10:]]
    Path("t.tsv").write_text("text\tintent\n" + "".join(map("{}\t{}\n".format, texts, INTENT)))
    assert sentences_of(read("t.tsv").x) == texts


def test_blank_texts_are_not_learnt_but_keep_their_place_among_rows_to_label():
    path = written({"text": [None, " ", *TEXT[2:]], "intent": ["gone", *INTENT[1:]]})
    part = read(path)
    assert (sentences_of(part.x), labels_of(part)) == (TEXT[2:], INTENT[2:])
    assert "gone" not in part.classes and "2 of the 60 texts are blank" in part.notes[-1]
    _, found, notes = unlabelled(path, part.form)
    assert found == ["", "", *TEXT[2:]] and "2 of the 60 texts are blank" in notes[0]


def test_a_later_table_needs_only_its_sentences_and_labels():
    form = read(written({"id": range(60), "text": TEXT, "intent": INTENT})).form
    later = written({"intent": ["new"], "Text": ["12"], "agent": ["Ann"]}, stem="u")
    part = read(later, like=form, growing=True)
    assert (sentences_of(part.x), labels_of(part), part.form) == (["12"], ["new"], form)
    renamed = written({"body": ["hi"], "intent": ["new"]}, stem="v")
    with pytest.raises(InputError, match="lacks the training data's column 'text'"):
        read(renamed, like=form)
    assert sentences_of(read(renamed, like=form, text_column="body").x) == ["hi"]


@pytest.mark.parametrize("from_table", [True, False])
def test_sentences_to_label_come_in_any_form(from_table):
    form = read(written(tickets())).form if from_table else InputForm((), "text")
    new = ["Hello, my card is lost", 'a "fee"; why, though']
    frame = pd.DataFrame({"id": [1, 2], "text": new})
    Path("typed.csv").write_text("Text\n" + "\n".join(new))
    files = [written(frame[["text"]], form, "one") for form in ("csv", "xlsx", "jsonl", "parquet")]
    files += [
        "typed.csv",
        written(frame, stem="two"),
        written(frame.assign(intent="a"), stem="all"),
    ]
    for source in [new, tuple(new), np.array(new), frame.text, frame, frame[["text"]], *files]:
        assert unlabelled(source, form) == (["1", "2"], new, [])
    Path("new.txt").write_bytes("\r\n\r\n".join(new).encode("utf-16"))
    assert unlabelled("new.txt", form) == (["1", "3"], new, [])
    odd = [" a\r\nb\xa0e\u0301 ", "\ud83d", None]
    assert unlabelled(odd, form)[1] == ["a\nb é", "?", ""]
    Path("bare.csv").write_text('reset pin\n \n""\ncancel card')
    assert unlabelled("bare.csv", form)[1] == ["reset pin", "", "cancel card"]
    if from_table:
        Path("titled.csv").write_text("Monday's tickets\n\ntext\nreset pin")
        assert unlabelled("titled.csv", form)[1] == ["reset pin"]
    for source, cause in [
        ("my card is lost " * 99, "a list of sentences"),
        ([], "no sentences"),
        (["a", 3], "row 1 of the input must be a sentence"),
        (np.zeros((2, 3)), r"not of shape \(2, 3\)"),
    ]:
        with pytest.raises(InputError, match=cause):
            unlabelled(source, form)


def test_copies_of_a_sentence_stay_on_one_side():
    texts = [*TEXT, *(text.upper().replace("?", " !") for text in TEXT), *["thanks"] * 30]
    data = ccgjax.data.from_arrays(texts, INTENT * 2 + INTENT[:30])
    held = np.isin(np.arange(150), data.test.rows)
    assert held[:60].any() and (held[:60] == held[60:120]).all() and len({*held[120:]}) == 1
    other = ccgjax.data.from_arrays([*texts[:-1], "thanks!"], INTENT * 2 + INTENT[:30])
    same = ccgjax.data.from_arrays(pd.Series(texts), INTENT * 2 + INTENT[:30])
    assert same.fingerprint() == data.fingerprint() != other.fingerprint()


def test_private_sentences_reach_no_file(monkeypatch):
    """Not even a file without a name, which lasts only while it is open."""
    monkeypatch.setenv("CCGJAX_CACHE_DIR", str(Path("cache").resolve()))
    path, opened, real = written(tickets()), [], os.open

    def spying(name, *args, **options):
        handle = real(name, *args, **options)
        opened.extend([os.dup(handle)] if "cache" in str(name) else [])
        return handle

    with monkeypatch.context() as patch, keeping_nothing():
        patch.setattr(os, "open", spying)
        assert sentences_of(read(path).x) == TEXT[:36]
    assert opened
    for handle in opened:
        with os.fdopen(handle, "rb") as file:
            assert file.seek(0) == 0 and b"stolen" not in file.read()
    assert not [file for file in Path("cache").rglob("*") if file.is_file()]
