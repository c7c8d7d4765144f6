"""What raters are sent. It is built from the code, the number and the two texts alone, so it cannot name a model."""

import io
import uuid
from collections.abc import Callable
from functools import partial

import pandas as pd
from openpyxl import Workbook
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.styles import Alignment, Border, Font, Side
from openpyxl.worksheet.datavalidation import DataValidation

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.reports.page import filled

INDEX = "rank.html"
LONGEST_CELL = 32767
INSTRUCTIONS = (
    "For each question, rank the answers by how well they understand what the people mean and why they act as they do. "
    "Give 1 to the best, and use each rank once. Rank answers that are the same in any order."
)
_WIDTHS = {"A": 15, "B": 9, "C": 60, "D": 70, "E": 8}


def require_fitting(key: pd.DataFrame) -> None:
    if max(key[column].str.len().max() for column in ("question", "answer")) > LONGEST_CELL:
        raise PragmaprobeError(
            f"A text is longer than the {LONGEST_CELL} characters of a spreadsheet's cell; shorten it."
        )


def sheet_makers(key: pd.DataFrame) -> dict[str, Callable[[], bytes]]:
    """By file name: a page and a workbook for each rater, and a list of the pages."""
    blind = key[["rater", "code", "number", "question", "answer"]]
    blind = blind.assign(answer=blind["answer"].replace("", "(no answer)"))
    makers = {INDEX: lambda: filled("raters.html", raters=sorted(set(blind["rater"]))).encode()}
    for rater, rows in blind.groupby("rater"):
        makers |= {f"{rater}.html": partial(_page, rater, rows), f"{rater}.xlsx": partial(_workbook, rater, rows)}
    return makers


def _page(rater: str, rows: pd.DataFrame) -> bytes:
    questions = [
        {"question": own["question"].iloc[0], "answers": own[["code", "answer"]].to_numpy().tolist()}
        for _, own in rows.groupby("number")
    ]
    # The browser stores ranks under the edition. Codes alone would bring a pilot's back, as they follow from the seed.
    edition = f"pragmaprobe-{uuid.uuid4().hex}"
    return filled("ranking.html", rater=rater, edition=edition, questions=questions, instructions=INSTRUCTIONS).encode()


def _workbook(rater: str, rows: pd.DataFrame) -> bytes:
    book = Workbook()
    sheet = book.active
    sheet.title = rater
    sheet.append([f"The sheet of {rater}. {INSTRUCTIONS}"])
    sheet.append(["code", "question", "scenario", "answer", "rank"])
    sheet.merge_cells("A1:E1")
    sheet.row_dimensions[1].height, sheet.freeze_panes = 35, "A3"
    for row, opens in zip(rows.itertuples(), ~rows["number"].duplicated(), strict=True):
        texts = (
            ILLEGAL_CHARACTERS_RE.sub("\N{REPLACEMENT CHARACTER}", text) for text in (row.question * opens, row.answer)
        )
        sheet.append([row.code, row.number, *texts, None])
        for cell in sheet[sheet.max_row]:
            cell.border = Border(top=Side("thin" if opens else None))
    for cell in (cell for line in sheet.iter_rows() for cell in line):
        cell.alignment, cell.font = Alignment(wrap_text=True, vertical="top"), Font(bold=cell.row == 2)
        if isinstance(cell.value, str):
            # Otherwise an answer that starts with "=" would be a formula.
            cell.data_type = "s"
    for column, width in _WIDTHS.items():
        sheet.column_dimensions[column].width = width
    ranks = DataValidation("whole", 1, int(rows["number"].value_counts().max()), showErrorMessage=True)
    ranks.add(f"E3:E{sheet.max_row}")
    sheet.add_data_validation(ranks)
    buffer = io.BytesIO()
    book.save(buffer)
    return buffer.getvalue()
