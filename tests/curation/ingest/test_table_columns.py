"""Tables that are workbooks, that name folders or cases, and whose other columns are kept. The clips are synthetic."""

from pathlib import Path

import openpyxl
import pytest

import lemonkit
from lemonkit.curation.ingest.cases import assign_cases
from lemonkit.curation.ingest.table_columns import cells_of, looks_like_consent
from lemonkit.dataset import Catalogue, Source

PATHS = ["/in/patient_1/a.mp4", "/in/patient_1/stills/b.jpg", "/in/patient_10/a.mp4", "/in/007/a.mp4"]


def assign(table, sources=None, catalogue=None, pattern=None):
    sources = sources or [Source(Path(path), size=number) for number, path in enumerate(PATHS)]
    return assign_cases(sources, catalogue or Catalogue(), table, pattern)


def written(path, text):
    path.write_text(text)
    return path


def consents(sources):
    return [cells_of(source).get("Consent") for source in sources]


def test_a_row_names_all_under_a_folder_and_a_file_overrules_its_folder(tmp_path):
    text = "Folder,MRN,Consent\nD:\\OP\\patient_1\\,4711,yes\nb.jpg,4711,no\n7,815,\n"
    sources, _ = assign(written(tmp_path / "cases.csv", text))
    assert [source.case for source in sources] == ["4711", "4711", None, "815"]
    assert consents(sources) == [["yes"], ["no"], None, []]


def test_a_row_names_a_case_and_two_rows_of_one_patient_both_count(tmp_path):
    text = "Patient No,Procedure,Consent\n1,Colectomy,yes\n10,Colectomy,yes\n10,Gastrectomy,no\n"
    sources, _ = assign(written(tmp_path / "consent.csv", text), pattern=r"patient_(\d+)")
    assert consents(sources) == [["yes"], ["yes"], ["no", "yes"], None]
    assert [source.procedures for source in sources] == [["colectomy"], ["colectomy"], None, None]


def test_a_later_table_overrules_an_earlier_one_and_a_deleted_row_is_forgotten(tmp_path):
    first = written(tmp_path / "first.csv", "path,Consent\npatient_1,yes\npatient_10,yes\n007,yes\n")
    sources, catalogue = assign(first)
    sources, catalogue = assign(written(tmp_path / "second.csv", "path,Consent\npatient_1,\n"), sources, catalogue)
    written(first, "path,Consent\npatient_1,yes\npatient_10,yes\n")
    sources, catalogue = assign(None, sources, catalogue)
    assert consents(sources) == [[], [], ["yes"], None]
    first.unlink()
    assert consents(assign(None, sources, catalogue)[0]) == [[], [], ["yes"], None]


def test_a_folder_that_may_be_two_is_refused(tmp_path):
    sources = [Source(Path("/in/2025/R1/a.mp4")), Source(Path("/in/2026/R1/b.mp4"))]
    with pytest.raises(lemonkit.LemonError, match="line 2: R1 may be /in/2025/R1 or /in/2026/R1"):
        assign(written(tmp_path / "cases.csv", "folder,case\nR1,A\n"), sources)


def test_a_workbook_gives_what_its_sheet_shows(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on this file"])
    sheet = workbook.create_sheet("Cases")
    for row in [["Theatre 3"], [], ["Folder", "MRN", "Consent"], ["patient_1", 4711, True], ["patient_10", None, 1.0]]:
        sheet.append(row)
    sheet["B4"].number_format = "000000"
    sheet.merge_cells("A1:C1")
    sheet.merge_cells("B4:B5")
    workbook.save(tmp_path / "cases.XLSX")
    sources, _ = assign(tmp_path / "cases.XLSX")
    assert [source.case for source in sources] == ["004711", "004711", "004711", None]
    assert consents(sources) == [["True"], ["True"], ["1"], None]

    workbook.copy_worksheet(sheet)
    workbook.save(tmp_path / "two.xlsx")
    with pytest.raises(lemonkit.LemonError, match="the sheets 'Cases' and 'Cases Copy' both hold such a table"):
        assign(tmp_path / "two.xlsx")
    with pytest.raises(lemonkit.LemonError, match="not a readable workbook"):
        assign(written(tmp_path / "text.xlsx", "path,case\n"))


@pytest.mark.parametrize(
    "heading", ["Consent to share", "Concent", "Opt-out", "Einwilligung", "Consentement", "同意書", "May share"]
)
def test_headings_of_consent(heading):
    assert looks_like_consent(heading)


@pytest.mark.parametrize("heading", ["Surgeon", "Consensus label", "Concentration", "Optics", "Content", "Consultant"])
def test_other_headings(heading):
    assert not looks_like_consent(heading)
