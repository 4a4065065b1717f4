"""Which columns of a table name the cases, and which tables are refused."""

import json

import pytest

from lemonkit import LemonError
from lemonkit.curation.ingest.metadata import read_table


def read_cases(tmp_path, columns, suffix=".csv", **choices):
    """Write a table with these columns beside `path`, and return the cases that curation reads from it."""
    rows = []
    for number, cells in enumerate(zip(*columns.values(), strict=True)):
        rows.append({"path": f"{number}.mp4", **dict(zip(columns, cells, strict=True))})
    table = tmp_path / f"table{suffix}"
    if suffix == ".json":
        table.write_text(json.dumps(rows))
    else:
        header = ";".join(rows[0])
        table.write_text("\n".join([header, *(";".join(row.values()) for row in rows)]))
    return [row.fields.get("case") for row in read_table(table, **choices).rows]


@pytest.mark.parametrize("suffix", [".csv", ".json"])
@pytest.mark.parametrize(
    "heading",
    [
        *("MRN", "Patient No", "Patient #", "subject_id", "Hospital Number", "NHS no.", "PatientID", "Pt ID"),
        *("Medical record number", "Patient's name", "Case No", "Accession number", "Patientennummer", "Pat.-Nr."),
        *("Fallnummer", "N° de dossier", "Numero du patient", "ID paciente", "№ пациента", "患者ID", "환자번호"),
    ],
)
def test_the_headings_that_hospitals_use_name_the_case(tmp_path, heading, suffix):
    assert read_cases(tmp_path, {heading: ["007", "7", "12"]}, suffix) == ["007", "007", "12"]


def test_the_patient_outranks_the_operation_which_fills_its_gaps(tmp_path):
    columns = {"case": ["1", "2", "2", "3", "7", ""], "MRN": ["A", "A", "", "7", "n/a", ""]}
    assert read_cases(tmp_path, columns) == ["A", "A", "A", "7", "case 7", None]


def test_a_full_stop_or_a_spreadsheets_decimal_makes_no_new_patient(tmp_path):
    cells = ["4711", "4711.0", "Smith", "smith.", "47-11"]
    assert read_cases(tmp_path, {"MRN": cells}) == ["4711", "4711", "Smith", "Smith", "47-11"]


def test_curation_never_joins_two_patients(tmp_path):
    columns = {"Case No": ["1", "2", "1"], "MRN": ["A", "A", "B"]}
    with pytest.raises(LemonError, match=r"line 4: has another 'MRN' than line 2.*--case-column MRN"):
        read_cases(tmp_path, columns)
    assert read_cases(tmp_path, columns, case_column="mrn") == ["A", "A", "B"]


@pytest.mark.parametrize("suffix", [".csv", ".json"])
@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("Pateint", "a a b c d"),
        ("Local patient alias", "a b c d e"),
        ("Date of birth", "1/2/60 1/2/60 3/4/71 5/6/82 5/6/82"),
        ("Akte", "K-104 K-105 K-106 K-107 K-108"),
        ("who", "smith smith jones okafor nguyen"),
        ("ID", "1 1 1 2 2"),
    ],
)
def test_a_column_that_may_name_patients_is_refused_until_explained(tmp_path, heading, cells, suffix):
    columns = {heading: cells.split(), "title": ["T"] * 5}
    with pytest.raises(LemonError, match=f"{heading}' may identify patients.*--case-column.*--ignore-column"):
        read_cases(tmp_path, columns, suffix)
    assert read_cases(tmp_path, columns, suffix, case_column=heading) == cells.split()
    assert read_cases(tmp_path, columns, suffix, ignore_columns=[heading]) == [None] * 5


def test_an_unknown_column_that_is_coarser_than_the_cases_is_refused(tmp_path):
    with pytest.raises(LemonError, match="'Akte' may identify patients"):
        read_cases(tmp_path, {"case": ["1", "2", "3"], "Akte": ["K1", "K1", "K2"]})
    with pytest.raises(LemonError, match="'MRN' may identify patients"):
        read_cases(tmp_path, {"case": ["1", "2", "3"], "MRN": ["A", "A", "B"]}, case_column="case")


def test_other_columns_do_no_harm(tmp_path):
    columns = {
        "case": ["1", "2", "3"],
        "Patient age": ["61", "61", "45"],
        "Surgeon ID": ["S01", "S01", "S02"],
        "Procedure date": ["1/2/24"] * 3,
        "Hospital": ["north", "north", "south"],
    }
    assert read_cases(tmp_path, columns) == ["1", "2", "3"]
    other_headings = read_table(tmp_path / "table.csv").other_headings
    assert other_headings == ["Patient age", "Surgeon ID", "Procedure date", "Hospital"]


def test_what_cannot_name_the_cases_is_refused(tmp_path):
    with pytest.raises(LemonError, match=r"line 2: a spreadsheet has rounded 'MRN' to 1\.23457E\+11"):
        read_cases(tmp_path, {"MRN": ["1.23457E+11"] * 2})
    with pytest.raises(LemonError, match=r"no column 'Atke'.*did you mean 'Akte'"):
        read_cases(tmp_path, {"Akte": ["K1"]}, case_column="Atke")
    with pytest.raises(LemonError, match="'Akte' may identify patients"):
        read_cases(tmp_path, {"Akte": ["K1"]})
