"""How many compute-uncompute blocks go side by side on a device, and where."""

from typing import TYPE_CHECKING

from qtabq.clustering.overlap_circuits import FeatureMapBlock, OverlapProgram, TreeBlock

if TYPE_CHECKING:
    from qtabq.hardware import Device

_QUBITS_IF_UNBOUNDED = 156  # a Heron's, so that noiseless runs compare with noisy ones
_QUBITS_ON_A_SAMPLER = 4  # a user's local Sampler simulates all blocks as one state
_CHIP_SHARE = 0.9  # the rest is slack, with which the layout avoids dead qubits


def pack(
    device: "Device", block: TreeBlock | FeatureMapBlock, wanted: int
) -> tuple[OverlapProgram, "Device"]:
    """Return a program of up to `wanted` copies of `block`, and the device to run it on.

    Left to itself, the transpiler routes a crowded chip's blocks through one another. So each
    block is pinned to a line of qubits of its own, unless the user has pinned a layout.
    """
    from qtabq.hardware.compiling.regions import disjoint_lines

    size, pinned = block.qubits, device.settings.get("layout", ())
    qubits = len(pinned) or device.num_qubits or _QUBITS_IF_UNBOUNDED
    if size > qubits:
        what = "The amplitudes need" if isinstance(block, TreeBlock) else "The feature map needs"
        raise ValueError(
            f"{what} {size} qubits, and {device} has {qubits}. "
            "Use encoding='angle', which fits any device."
        )
    if device.uses_sampler:
        wanted = min(wanted, max(1, _QUBITS_ON_A_SAMPLER // size))
    lines = disjoint_lines(device.chip, device.profile, size) if size > 1 and not pinned else []
    room = len(lines) or int(qubits * (1 if pinned else _CHIP_SHARE)) // size
    program = OverlapProgram(block, max(1, min(room, wanted)), on_lines=bool(lines))
    layout = [*pinned, *(qubit for line in lines for qubit in line)][: size * program.copies]
    return program, device.replace(layout=layout) if layout else device
