"""The published JSON Schemas, as a team with no Python would use them."""

import json
from pathlib import Path

from jsonschema import Draft7Validator

FOLDER = Path(__file__).parents[2] / "contracts" / "schemas"


def validator(name):
    return Draft7Validator(json.loads((FOLDER / f"{name}.schema.json").read_text()))
