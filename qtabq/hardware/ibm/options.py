"""Runtime's Sampler options, from a profile or from the user's own sampler."""

from typing import Any

from qiskit import QuantumCircuit
from qiskit.transpiler import PassManager, Target
from qiskit.transpiler.passes import ASAPScheduleAnalysis, PadDelay

from qtabq.hardware.compiling.profiles import Profile


def profile_options(profile: Profile) -> dict[str, Any]:
    decoupling, twirling = profile.dynamical_decoupling, profile.twirling
    group = {"group": "local_pauli"} if profile.optimization.fractional_gates else {}
    return {
        "dynamical_decoupling": {
            "enable": decoupling.enable,
            "sequence_type": decoupling.sequence,
            "scheduling_method": profile.scheduling.method,
            # Otherwise every unused qubit is flipped too, and shifts its neighbours by ZZ.
            "skip_reset_qubits": True,
        },
        "twirling": {"enable_gates": twirling.gates, "enable_measure": twirling.measure, **group},
    }


def metered_options(sampler: Any) -> tuple[dict[str, Any], str]:
    """Return the options and mode of a user's sampler, or refuse one that cannot be priced."""
    from qiskit_ibm_runtime import Batch, Sampler

    if type(sampler) is not Sampler:
        fault = f"it is a {type(sampler).__module__}.{type(sampler).__name__}"
    elif sampler.mode is not None and not isinstance(sampler.mode, Batch):
        fault = "its Session is billed by the clock"
    elif {
        sampler.options.twirling.num_randomizations,
        sampler.options.twirling.shots_per_randomization,
    } != {"auto"}:
        fault = "its twirling options set their own number of shots"
    elif sampler.options.execution.meas_type != "classified":
        fault = "it does not return bits"
    else:
        return sampler.options.model_dump(exclude={"simulator"}), "batch" if sampler.mode else "job"
    raise ValueError(
        f"qtabq cannot meter this sampler, because {fault}. Pass qiskit_ibm_runtime.Sampler"
        "(backend), or the backend itself; mode='session' opens a metered Session."
    )


def check_options(options: dict[str, Any], profile: Profile) -> None:
    """Refuse a sampler's options that IBM does not allow with dynamic circuits."""
    decoupled = options["dynamical_decoupling"]["enable"]
    if profile.feed_forward.enable and (decoupled or is_twirled(options)):
        raise ValueError(
            "Feed-forward works with neither dynamical decoupling nor twirling. Switch them off "
            "in your Sampler's options, or pass the backend itself."
        )


def is_twirled(options: dict[str, Any]) -> bool:
    return any(options["twirling"][name] for name in ("enable_gates", "enable_measure"))


def padded(circuit: QuantumCircuit, target: Target, profile: Profile) -> QuantumCircuit:
    """Write an as-soon-as-possible schedule into the circuit. Otherwise the service schedules."""
    if profile.scheduling.method == "alap":
        return circuit
    passes = [ASAPScheduleAnalysis(target=target), PadDelay(target=target, fill_very_end=False)]
    return PassManager(passes).run(circuit)
