"""Where shots came from, as a sentence for a methods section."""

from collections.abc import Mapping
from typing import Any


def describe_provenance(facts: Mapping[Any, Any]) -> str:
    """Put the keys of `Device.provenance` into words, without those that have no value.

    >>> describe_provenance({"backend": "ibm_fez", "layout": [3, 4], "billed_seconds": 5.0})
    'Backend: ibm_fez. Qubits: 3, 4. Billed QPU seconds: 5.'
    """
    versions = [f"{name} {version}" for name, version in facts.get("versions", {}).items()]
    parts = {
        "Backend": facts.get("backend"),
        "Profile": facts.get("profile"),
        "Calibrated": facts.get("calibration_date"),
        "Qubits": ", ".join(map(str, facts.get("layout", ()))),
        "Jobs": ", ".join(facts.get("job_ids", ())),
        "Billed QPU seconds": facts.get("billed_seconds"),
        "Billed resource units": facts.get("billed_resource_units"),
        "Versions": ", ".join(versions),
    }
    return " ".join(
        f"{name}: {value:g}." if isinstance(value, float) else f"{name}: {value}."
        for name, value in parts.items()
        if value not in (None, "")
    )
