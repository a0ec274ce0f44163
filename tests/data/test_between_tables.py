"""Sites' tables against one another, and new tables against a model."""

import numpy as np
import pytest
from exports import fitted, save, with_column

from flwr_svm._io.reader import Reader
from flwr_svm._preprocessing.between_sites import differences
from flwr_svm._preprocessing.class_spellings import common_classes, labels_like
from flwr_svm._preprocessing.distinct import raw_cells
from flwr_svm._preprocessing.preprocessor import Feature, Preprocessor
from flwr_svm._preprocessing.summary import ColumnSummary, Summary
from flwr_svm._preprocessing.table import TableError
from flwr_svm._utils.labels import Labels


def features(folder, preprocessor, text):
    table = Reader().read(save(folder, text, "new.csv"), preprocessor.header_words)
    return preprocessor.transform(table)


@pytest.mark.parametrize(
    ("a", "b", "alike"),
    [
        (["Y", "N"], ["Yes", "No"], True),
        (["pos"], ["Positive"], True),
        (["non-smoker"], ["Non smoker"], True),
        (["guéri"], ["guÃ©ri"], True),
        (["042"], [42], True),
        (["M", "Male"], ["Male"], False),
        (["I"], ["III"], False),
        ([1], [10], False),
        ([-1], [1], False),
        (["male"], ["female"], False),
    ],
)
def test_spellings_that_never_meet(a, b, alike):
    classes = {"a": dict.fromkeys(a, 1), "b": dict.fromkeys(b, 1)}
    assert (
        any("never meet" in difference.text for difference in differences({}, classes))
        == alike
    )


@pytest.mark.parametrize(
    ("usual", "odd", "one_class", "is_far"),
    [
        ((1.1, 0.7), (97, 62), False, True),
        ((97, 62), (1.1, 0.7), False, True),
        ((37, 0.6), (98.6, 1.1), False, True),
        ((0, 1), (0, 1000), False, True),
        ((54, 9), (63, 8), False, False),
        ((0.02, 0.14), (0.5, 0.5), False, False),
        ((1.5, 0.2), (5.5, 0.6), True, False),
        ((1.1, 0.3), (97, 26), True, True),
    ],
)
def test_a_site_on_another_scale(usual, odd, one_class, is_far):
    summaries = {
        site: Summary({"x": ColumnSummary(50, mean, deviation**2)}, False)
        for site, (mean, deviation) in {"a": usual, "b": odd, "c": usual}.items()
    }
    classes = {s: {s: 50} if one_class else {0: 20, 1: 30} for s in summaries}
    found = differences(summaries, classes)
    assert ["at 'b', but" in difference.text for difference in found] == [True] * is_far


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([0, 1], ["False", "True"], [[0, 1], [0, 1]]),
        ([7, 8], ["07", "8"], [["7", "8"], ["07", "8"]]),
        ([0, 1], ["no", "yes"], None),
        ([1, 2], ["type 1", "type 2"], None),
        (["False", "True"], ["True"], None),
    ],
)
def test_labels_of_two_types(a, b, expected):
    lists = [np.array(a), np.array(b)]
    classes = common_classes(lists)
    found = (
        None
        if classes is None
        else [labels_like(Labels.of(y), classes).values().tolist() for y in lists]
    )
    assert found == expected


@pytest.mark.parametrize("categorical", [[], ["x"]])
def test_sites_may_spell_truth_differently(tmp_path, categorical):
    words = save(tmp_path, with_column("x", ["TRUE", "FALSE", "FALSE"]), "a.csv")
    digits = save(tmp_path, with_column("x", [1, 0, 0]), "b.csv")
    both = fitted(words, digits, categorical=categorical)
    clean = fitted(digits, categorical=categorical)
    expected = features(tmp_path, clean, digits.read_text())
    assert features(tmp_path, both, words.read_text()) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (["TRUE", "FALSE"], [1, 2], "holds text"),
        (["5 mg/dL"], ["5 mmol/L"], "one unit"),
    ],
)
def test_sites_that_cannot_be_reconciled(tmp_path, a, b, message):
    with pytest.raises(ValueError, match=message):
        fitted(
            save(tmp_path, with_column("x", a), "a.csv"),
            save(tmp_path, with_column("x", b)),
        )


def test_a_model_reads_a_new_file_as_training_did(tmp_path):
    model = fitted(
        save(tmp_path, "x,z,w,label\n10%,1,u,a\n30%,3,v,b\n"),
        missing=["-1"],
        numeric=["z"],
        aliases={"x": ["EF"]},
        values={"w": {"u": ["you"]}},
    )
    with pytest.warns(UserWarning, match="1 cell.* no number"):
        X = features(tmp_path, model, "ef,z,w\n40 %,<1,you\n-1,4,v\n20%,2,u\n")
    assert X.tolist() == [[2, 0, 1, 0], [0, 2, 0, 1], [0, 0, 1, 0]]
    with pytest.raises(TableError, match="is in kg, but the model was trained on %"):
        features(tmp_path, model, "x,z,w\n4 kg,1,u\n")
    with pytest.raises(TableError, match="looks like fractions"):
        features(tmp_path, model, "x,z,w\n0.4,1,u\n")
    with pytest.warns(UserWarning, match="'z' is empty"):
        features(tmp_path, model, "x,z,w\n4%,,u\n")


def test_one_sites_marks_do_not_touch_anothers_rows(tmp_path):
    path = save(tmp_path, "x,label\n1,a\n3,b\n")
    model = fitted(path, missing=["7"])
    other, _, _ = Reader().training_rows(save(tmp_path, "x,label\n7,a\n"))
    assert model.transform(other).tolist() == [[5]]


def test_a_models_own_categories_win(tmp_path):
    feature = Feature("x", categories=(".", "5 mg", "38.0", "38.00", "7", ""))
    text = "x\n.\n5 mg\n38.00\n7.0\n#REF!\n"
    X = features(tmp_path, Preprocessor((feature,), imputes=True), text)
    assert X.argmax(axis=1).tolist() == [0, 1, 3, 4, 5]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('x\n007\n""\n1.50\n""\n', ["007", "", "1.50", ""]),
        ("x\n1\n\n2\n\n", ["1", "", "2"]),
        ("x,z\nNA,1\n,\n\nP 2,\nP 3,\n,\n", ["NA", "", "P 2", "P 3"]),
    ],
)
def test_every_record_has_a_row_and_its_own_id(tmp_path, text, expected):
    assert raw_cells(Reader().read(save(tmp_path, text), ["x"]), "X") == expected
