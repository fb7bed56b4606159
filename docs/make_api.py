"""Write docs/api.md from the public names' signatures and docstrings."""

import inspect
from pathlib import Path

import qtabq
from qtabq.clustering import ClusteringChoice, ClusterReport
from qtabq.evaluation import AuditReport, Report
from qtabq.evaluation.databases.audit import DatabaseAudit
from qtabq.evaluation.databases.report import DatabaseReport
from qtabq.privacy import PrivacyReport
from qtabq.studies.entanglement import EntanglementReport
from qtabq.studies.zero_noise import ExtrapolationReport
from qtabq.synthesis import ResourceReport, Synthesizer
from qtabq.table import Schema

INTRODUCTION = """# API reference

Every name that `qtabq` exports, then the types that its calls return. `python docs/make_api.py`
writes this page.
"""
RETURNED = (
    Synthesizer,
    Schema,
    Report,
    AuditReport,
    DatabaseReport,
    DatabaseAudit,
    PrivacyReport,
    ResourceReport,
    ExtrapolationReport,
    EntanglementReport,
    ClusterReport,
    ClusteringChoice,
)


def signature(function) -> str:
    found = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in found.parameters.values()]
    parameters = [p for p in parameters if p.name not in ("self", "cls")]
    return str(found.replace(parameters=parameters, return_annotation=found.empty))


def members(cls):
    """Yield qtabq's own methods and properties, but not those that Synthesizer's entry lists."""
    listed = () if cls is Synthesizer else Synthesizer.__mro__
    bases = [b for b in cls.__mro__[::-1] if b.__module__.startswith("qtabq") and b not in listed]
    for name, member in sorted({k: v for base in bases for k, v in vars(base).items()}.items()):
        function = getattr(member, "fget", getattr(member, "func", None))
        call = getattr(member, "__func__", member)
        if name.startswith(("_", "set_")) or name == "from_state":
            continue
        if function and function.__doc__:
            yield name, inspect.getdoc(function)
        elif inspect.isfunction(call) and call.__doc__:
            yield name + signature(call), inspect.getdoc(call)


def entry(name, thing) -> str:
    if not callable(thing):
        return f"## {name}\n\n```text\n{dict(thing)}\n```\n"
    plain = thing in RETURNED or (inspect.isclass(thing) and issubclass(thing, Exception))
    head = "" if plain else f"`{name}{signature(thing)}`\n\n"
    text = f"## {name}\n\n{head}```text\n{inspect.getdoc(thing)}\n```\n"
    if inspect.isclass(thing):
        if issubclass(thing, Synthesizer) and thing is not Synthesizer:
            text += "\nIt has all the methods of [Synthesizer](#synthesizer).\n"
        calls = dict(members(thing))
        short = [f"- `{call}`: {doc}\n" for call, doc in calls.items() if "\n" not in doc]
        if short:
            text += "\n" + "".join(short)
        for call, doc in calls.items():
            if "\n" in doc:
                text += f"\n`{name}.{call}`\n\n```text\n{doc}\n```\n"
    return text


def page() -> str:
    things = {name: getattr(qtabq, name) for name in sorted(qtabq.__all__, key=str.lower)}
    things |= {cls.__name__: cls for cls in RETURNED}
    return "\n".join([INTRODUCTION, *(entry(name, thing) for name, thing in things.items())])


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
