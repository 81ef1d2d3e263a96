"""The JSON Schema of `certificate.json`, derived from the records that the reader accepts."""

import json
from typing import Any

import msgspec

from riskcert.certificate.reading import FRACTION_PATTERN, stored_type
from riskcert.certificate.records import FORMAT


def certificate_schema() -> dict[str, Any]:
    fraction = {"type": "string", "pattern": f"^{FRACTION_PATTERN}$"}
    schema = msgspec.json.schema(stored_type(), schema_hook=lambda kind: fraction)
    for record in schema["$defs"].values():
        record.pop("description", None)  # Docstrings are no part of the format.
    schema["$defs"]["Certificate"]["properties"]["format"] = {"const": FORMAT}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


if __name__ == "__main__":
    print(json.dumps(certificate_schema(), indent=1))
