"""Writing of a report's files to a directory."""

from pathlib import Path

from validation.rendering.atomic_write import OutputFiles
from validation.report import render_report
from validation.report.document import Document, load_document, serialise_document

JSON_FILE_NAME = "report.json"


def _is_report(path: Path) -> bool:
    try:
        return bool(load_document(path))
    except ValueError:
        return False


FILES = OutputFiles(
    maker="evidence-core",
    command="`evidence validate`",
    pages=("index.html", "README.md", "figures/*.svg"),
    data={JSON_FILE_NAME: _is_report},
)


def write_report(document: Document, directory: Path) -> None:
    data = {JSON_FILE_NAME: serialise_document(document)}
    try:
        pages = render_report(document)
    except Exception as error:
        FILES.write(directory, data)
        raise RuntimeError(
            f"the pages could not be rendered; the results were saved to {directory / JSON_FILE_NAME}"
        ) from error
    FILES.write(directory, {**pages, **data})
