"""Whose each row is, and which people a site holds out."""

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, command_line
from scipy.sparse import csr_array

from flwr_svm import FederatedSVC, SitePolicy
from flwr_svm._config.node import NodeConfig
from flwr_svm._config.study import Study
from flwr_svm._io.reader import Reader
from flwr_svm._preprocessing.ids import names_a_person
from flwr_svm._preprocessing.people import check_groups, person_codes, person_keys
from flwr_svm._preprocessing.preprocessor import as_table
from flwr_svm._protocol.message import RefusalError
from flwr_svm._simulation import transport
from flwr_svm._site.site import Site

SUMS = SitePolicy(allow_sums=True)


def visits(heading="patient_id", n_people=30):
    X, y = blobs(4 * n_people)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(outcome=y)
    return frame.assign(**{heading: 1000 + np.arange(len(y)) % n_people})


def tables_of(X, y, policy=SUMS, **options):
    return Site(X, y, "a", policy, **options)._tables


@pytest.fixture
def sites(monkeypatch):
    """The simulated sites that a test builds, by name."""
    built = {}

    def build(*arguments, **options):
        site = Site(*arguments, **options)
        built[site.name] = site
        return site

    monkeypatch.setattr(transport, "Site", build)
    return built


@pytest.mark.parametrize(
    "heading", ["patient_id", "PatientID", "USUBJID", "Subject", "patient_nbr", "MRN"]
)
def test_headings_that_name_a_person(heading):
    assert names_a_person(heading)


@pytest.mark.parametrize(
    "heading",
    ["id", "doctor_id", "visit_id", "hospital id", "patient_age", "new patient"],
)
def test_headings_that_do_not(heading):
    assert not names_a_person(heading)


def test_ids_are_text_and_an_empty_one_is_its_own_person():
    ids = check_groups(["007", "7", 7, 7.0, None, "", np.nan, "007"], 8)
    assert person_codes(ids).tolist() == [0, 1, 1, 1, 2, 3, 4, 0]
    with pytest.raises(ValueError, match="Pass the column of ids"):
        check_groups("patient_id", 8)


def test_long_ids_in_a_frame_keep_their_digits():
    frame = pd.DataFrame({"a": np.arange(4.0), "patient_id": 2**60 + np.arange(4) // 2})
    assert tables_of(frame, [0, 1, 0, 1]).all_rows.groups.tolist() == [0, 0, 1, 1]


def test_ids_with_letters_serve_unasked_too(tmp_path):
    frame = visits()
    frame["patient_id"] = "P" + frame["patient_id"].astype(str)
    frame.to_csv(tmp_path / "a.csv", index=False)
    X, _, _ = Reader(label="outcome").training_rows(tmp_path / "a.csv")
    assert list(X.columns) == list("abcd")
    assert len(set(X.people.ids)) == 30
    with pytest.raises(ValueError, match="looks like names"):
        Reader("outcome", categorical=["patient_id"]).training_rows(tmp_path / "a.csv")


@pytest.mark.parametrize("drop", [[], ["patient_id"]])
def test_a_persons_id_serves_unasked_with_a_note(tmp_path, drop):
    frame = visits()
    frame.to_csv(tmp_path / "a.csv", index=False)
    reader = Reader("outcome", drop=drop, missing=["1003"])
    X, y, _ = reader.training_rows(tmp_path / "a.csv")
    rows = tables_of(X, y).all_rows
    assert list(X.columns) == list("abcd")
    assert rows.groups.tolist() == (frame["patient_id"] - 1000).tolist()
    assert any("'patient_id' is taken to say whose" in note for note in rows.notes)
    X, _ = reader.per_record_rows(tmp_path / "a.csv")
    assert X.ids.tolist() == frame["patient_id"].astype(str).tolist()


def test_a_flag_headed_patient_stays_a_feature(tmp_path):
    visits("patient", 2).to_csv(tmp_path / "a.csv", index=False)
    X, _, _ = Reader("outcome").training_rows(tmp_path / "a.csv")
    assert X.people is None
    assert "patient" in X.columns


def test_a_named_column_wins_and_is_no_feature(tmp_path):
    frame = visits()
    frame = frame.assign(family="F" + (frame["patient_id"] // 2).astype(str))
    frame.to_csv(tmp_path / "a.csv", index=False)
    from_file = Reader("outcome", group="Family").training_rows(tmp_path / "a.csv")[:2]
    policy = SitePolicy(allow_sums=True, study=Study(group="family"))
    for tables in (
        tables_of(*from_file),
        tables_of(frame.drop(columns="outcome"), frame["outcome"], policy),
    ):
        assert tables.all_rows.groups.max() == 14
        assert "family" not in tables.all_rows.table.columns
    with pytest.raises(ValueError, match=r"no column 'famly'.*Did you mean 'family'"):
        Reader("outcome", group="famly").training_rows(tmp_path / "a.csv")


def test_a_rehearsal_keeps_a_person_at_one_site(tmp_path, sites):
    frame = visits("who")
    frame.to_csv(tmp_path / "a.csv", index=False)
    arguments = ["--label=outcome", "--group=who", "--sites=3", f"--out={tmp_path}"]

    def n_people():
        return [len(set(site._tables.all_rows.ids)) for site in sites.values()]

    assert command_line(["train", str(tmp_path / "a.csv"), *arguments]) == 0
    assert n_people() == [10, 10, 10]
    sites.clear()
    FederatedSVC(n_sites=5).fit(
        frame[list("abcd")], frame["outcome"], groups=frame["who"]
    )
    assert n_people() == [6] * 5


def test_the_estimator_notes_people_at_several_sites():
    X, y = blobs(60)
    clf = FederatedSVC().fit(X, y, np.arange(60) // 20, groups=np.arange(60) // 3)
    assert any(note.startswith("2 id(s) occur at") for note in clf.report_.warnings)


@pytest.mark.parametrize(
    ("own", "run", "result"),
    [
        ({}, {"group": "a"}, "a"),
        ({"drop": "patient_id"}, {"group": "patient_id"}, "patient_id"),
        ({"group": "a"}, {"method": "private"}, "a"),
        ({"group": "a"}, {"group": "b"}, None),
        ({"drop": "a"}, {"group": "A"}, None),
        ({}, {"group": "a", "method": "private"}, None),
    ],
)
def test_what_a_run_may_group_by(own, run, result):
    node = {"site": "a", "data-path": "a.csv", "label": "y", "allow-sums": True}
    site = NodeConfig(node | own)
    if result is None:
        with pytest.raises(RefusalError, match="group"):
            site.reader(run, print)
    else:
        assert site.reader(run, print).group == result


def test_a_key_depends_on_no_other_row():
    X = np.array([[1.5, 0], [2, np.nan], [1.5, 0], [-3, 7]])
    y = np.array([0, 1, 0, 1], object)
    keys = person_keys(as_table(X, "X"), y, None)
    assert len(set(keys)) == 4
    more = np.vstack([np.array([["Smith", None]], object), X[::-1]])
    others = person_keys(as_table(more, "X"), np.array(["?", *y[::-1]], object), None)
    assert set(keys) < set(others)
    assert person_keys(csr_array(X[[0, 3]]), y[:2], None) == person_keys(
        X[[0, 3]], y[:2], None
    )


@pytest.mark.parametrize("n_visits", [1, 4])
def test_a_fifth_of_the_people_is_held_out_in_any_order(n_visits):
    X, y = blobs(4000)
    ids = np.arange(4000) // n_visits
    held_out = []
    for order in (np.arange(4000), np.random.default_rng(0).permutation(4000)):
        groups = ids[order] if n_visits > 1 else None
        split = tables_of(X[order], y[order], groups=groups).split
        assert len(split.all_rows) + len(split.held_out_rows) == 4000
        held_out.append(np.isin(X[:, 0], split.held_out_rows.X[:, 0]))
    np.testing.assert_array_equal(*held_out)
    assert held_out[0].mean() == pytest.approx(0.2, abs=0.04)
    assert not set(ids[held_out[0]]) & set(ids[~held_out[0]])


def test_equal_rows_of_different_people_are_held_out_apart():
    split = tables_of(np.ones((2000, 2)), np.arange(2000) % 2).split
    assert split.held_out_rows.y.counts == pytest.approx([200, 200], abs=45)


def test_no_part_of_a_class_is_too_small_to_hide_a_row():
    X, _ = blobs(820)
    y = np.repeat(np.arange(40), np.arange(1, 41))
    split = tables_of(X, y, groups=np.arange(820) // 2).split
    held_out = np.bincount(split.held_out_rows.y.values(), minlength=40)
    retained = np.bincount(split.all_rows.y.values(), minlength=40)
    assert held_out.any()
    assert np.minimum(held_out, retained)[held_out > 0].min() >= 5
    assert not set(split.all_rows.ids) & set(split.held_out_rows.ids)
