"""What the stand-in does with a job: check it against the chip, and run it on Aer."""

import math
from functools import cache

import numpy as np
from ibm_quantum_schemas.common import CompressedTensorModel
from ibm_quantum_schemas.executor import version_2_0 as schema
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime.fake_provider.executor.run_quantum_program import run_quantum_program
from qiskit_ibm_runtime.options_models.simulator import SimulatorOptions
from qiskit_ibm_runtime.quantum_program.converters.converters_2_0 import quantum_program_from_2_0
from qiskit_ibm_runtime.utils.validations import validate_isa_circuits, validate_rzz_pubs

from qtabq.hardware.chip import fake_backend


class NotIsa(Exception):
    pass


@cache
def _target(snapshot):
    return fake_backend(f"fake_{snapshot}").target


def execute(params, snapshot):
    """Return the result's JSON and the number of executions."""
    from qiskit.primitives.containers.sampler_pub import SamplerPub
    from qiskit_ibm_runtime.exceptions import IBMInputValueError

    model = schema.ParamsModel.model_validate(params)
    program, _ = quantum_program_from_2_0(model)
    try:
        validate_isa_circuits([item.circuit for item in program.items], _target(snapshot))
        plain = [item for item in program.items if hasattr(item, "circuit_arguments")]
        validate_rzz_pubs([SamplerPub.coerce((i.circuit, i.circuit_arguments)) for i in plain])
    except IBMInputValueError as error:
        raise NotIsa(str(error)) from error
    for item in program.items:
        if hasattr(item, "samplex"):
            item.samplex.finalize()
    options = SimulatorOptions(angle_decimals=12)
    items = [
        schema.QuantumProgramResultItemModel(
            results={k: CompressedTensorModel.from_numpy(np.asarray(v)) for k, v in item.items()},
            metadata={},
        )
        for item in run_quantum_program(AerSimulator(), program, options)
    ]
    result = schema.QuantumProgramResultModel(
        data=items,
        metadata={"chunk_timing": []},
        passthrough_data=model.quantum_program.passthrough_data,
        semantic_role=model.quantum_program.semantic_role,
    )
    return result.model_dump_json(), program.shots * sum(math.prod(i.shape) for i in program.items)
