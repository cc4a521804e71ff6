"""The numbers of real records have the keys that their payload types declare."""

import pytest

from validation import payloads

pytestmark = pytest.mark.slow

PAYLOAD_TYPES = {
    "property": payloads.PropertyNumbers,
    "interval": payloads.IntervalNumbers,
    "bound": payloads.BoundNumbers,
    "fault": payloads.FaultNumbers,
    "control": payloads.ControlNumbers,
}


@pytest.mark.parametrize(("kind", "payload_type"), PAYLOAD_TYPES.items())
def test_record_keys_match_payload_type(passing_document, failing_document, unstable_document, kind, payload_type):
    documents = passing_document, failing_document, unstable_document
    records = [record for document in documents for record in document["records"] if record["kind"] == kind]
    assert records
    for record in records:
        assert payload_type.__required_keys__ <= set(record["numbers"]) <= set(payload_type.__annotations__)
