"""The sections on failed, inconclusive and skipped checks."""

import json

from validation.rendering.blocks import Badge, Code, CodeBlock, Details, Heading, Paragraph, Table
from validation.rendering.formatting import format_count, format_list
from validation.report import diagnosis
from validation.report.sections.view import Blocks, Entry, ReportView

EXPANDED_COUNT = 3  # One fault can fail dozens of checks, so only the first few are expanded.
CONTEXT_LABELS = {"problem": "Problem", "witness": "Test oracle"}


def build_section(view: ReportView) -> Blocks:
    inconclusive = [record for record in view.document["records"] if record["verdict"] == "inconclusive"]
    records = diagnosis.list_failures(view.document) + inconclusive
    for record in records[:EXPANDED_COUNT]:
        yield Heading(record["id"], 3)
        yield from _describe_record(record)
    if records[EXPANDED_COUNT:]:
        yield Heading(f"And {len(records) - EXPANDED_COUNT} more", 3)
    for record in records[EXPANDED_COUNT:]:
        yield Details(f"{Badge(record['verdict']).text}: {record['id']}", list(_describe_record(record)))


def _describe_record(record: Entry) -> Blocks:
    kind = f" ({diagnosis.classify_failure(record).lower()})" if record["tier"] and record["verdict"] == "fail" else ""
    yield Paragraph((Badge(record["verdict"]), f"{kind} Claim: {record['claim']}"))
    context = [f"{label}: {record[key].rstrip('.')}." for key, label in CONTEXT_LABELS.items() if record[key]]
    if context:
        yield Paragraph(" ".join(context))
    if record["detail"]:
        yield CodeBlock(record["detail"])
    if record["counterexample"]:
        yield Paragraph("The smallest counterexample found:")
        yield CodeBlock("\n".join(f"{name} = {json.dumps(value)}" for name, value in record["counterexample"].items()))
    if record["snippet"]:
        yield Paragraph("To reproduce it:")
        yield CodeBlock(record["snippet"].rstrip(), "python")


def build_skipped_section(view: ReportView) -> Blocks:
    checks = view.document["not_applicable"]
    if not checks:
        return
    capabilities = view.document["subject"]["capabilities"]
    missing = [[need for need in check["needs"] if need not in capabilities] for check in checks]
    yield Paragraph(
        f"The subject implements {format_list(capabilities)}. The run skipped "
        f"{format_count(len(checks), 'check')}, and the verdict says "
        "nothing about their claims."
    )
    reasons = [
        check.get("reason") or f"It lacks {format_list(needs)}." for check, needs in zip(checks, missing, strict=True)
    ]
    rows = [[Code(check["id"]), check["claim"], reason] for check, reason in zip(checks, reasons, strict=True)]
    yield Details("List of skipped checks", [Table(["Check", "Claim", "Reason"], rows)])
