"""Each of IBM's rules: the stand-in enforces it on the bare client, and qtabq keeps to it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from filelock import Timeout
from qiskit import QuantumCircuit
from qiskit.circuit.classical import expr
from qiskit_ibm_runtime import Batch, QiskitRuntimeService, Sampler, Session
from qiskit_ibm_runtime.exceptions import IBMRuntimeError

from qtabq.hardware import BudgetError, JobError, list_jobs, pricing
from qtabq.hardware.ibm import journal, sending
from tests.hardware.programs import chain, coins, distance, frequencies
from tests.hardware.standin import INSTANCE, stand_in

COIN = coins(1)
OTHER = INSTANCE.replace("a/0:0", "a/0:1")


@pytest.fixture
def ibm(tmp_path):
    with stand_in(tmp_path) as server:
        yield server


def toss(device, shots=10, **options):
    return device.run(COIN, [1.0], shots, **options)


def backend(instance=INSTANCE):
    return QiskitRuntimeService(instance=instance).backend("ibm_loop")


def measured(clbits=1):
    circuit = QuantumCircuit(1, clbits)
    circuit.measure(0, 0)
    return circuit


def is_locked(name="ledger"):
    try:
        with journal.Journal("test", None).lock(name).acquire(timeout=0):
            return False
    except Timeout:
        return True


def broken(fault):
    circuit = measured(33 if fault == "too wide" else 2)
    register = circuit.cregs[0]
    if fault == "not supported by the target":
        circuit.h(0)
    for _ in range(2401 if fault == "broadcasts" else 1):
        test = {"too wide": (register, 1), "Arithmetic": expr.equal(expr.add(register, 1), 2)}
        with circuit.if_test(test.get(fault, (register[0], 1))):
            if fault == "if_else is not supported inside":
                with circuit.if_test((1, 1)):
                    circuit.x(0)
            circuit.reset(0) if fault.startswith("reset") else circuit.x(0)
        circuit.measure(0, 0)
    return circuit


def test_the_stand_in_fails_what_ibm_does_not_validate(ibm):
    sampler = Sampler(backend())
    faults = ["not supported by the target", "too wide", "Arithmetic", "broadcasts", "executions"]
    for fault in [*faults, "if_else is not supported inside", "reset is not supported inside"]:
        ibm.clock.sleep(60)
        job = sampler.run([broken(fault)], shots=10**7 + 1 if fault == "executions" else 1)
        assert fault in job.error_message()
    assert sampler.run([broken("nothing")], shots=1).status() == "DONE"


def test_the_stand_in_keeps_the_rules_of_rate_lifetime_plan_and_instance(ibm):
    ibm.instances[OTHER] = "other"
    session = Session(backend(), max_time=2)
    running, queued = (Sampler(session).run([measured()], shots=1) for _ in range(2))
    assert (running.status(), queued.status()) == ("DONE", "ERROR")
    assert session.usage() == ibm.billed > 2
    with pytest.raises(IBMRuntimeError, match="1217"):
        Sampler(session).run([measured()])
    ibm.plan = "open"
    batch = Batch(backend())
    jobs = [Sampler(batch).run([measured()], shots=1) for _ in range(3)]
    with pytest.raises(IBMRuntimeError, match="429"):
        Sampler(batch).run([measured()])
    assert jobs[0].status() == "DONE"
    ibm.clock.sleep(600)
    assert (jobs[1].status(), batch.status()) == ("ERROR", "Closed")
    assert not QiskitRuntimeService(instance=OTHER).jobs()


def test_a_sixth_job_in_a_minute_waits_its_turn(ibm):
    device = ibm.device()
    assert [toss(device).job_ids[0] for _ in range(7)] == [f"job{i}" for i in range(7)]
    assert ibm.jobs["job5"]["at"] >= 60
    assert list_jobs().charged.sum() == ibm.billed == 21


def test_a_job_that_arrived_before_a_429_is_not_sent_again(ibm):
    ibm.inject("POST", "/jobs", 429, after=True)
    assert toss(ibm.device()).job_ids == ("job0",)
    assert len(ibm.jobs) == 1


def test_an_endless_429_is_named(ibm):
    ibm.inject("POST", "/jobs", lambda: ibm.clock.sleep(600) or (429, {}), times=10)
    with pytest.raises(JobError, match="five jobs a minute"):
        toss(ibm.device())


@pytest.mark.parametrize(("mode", "cost"), [("batch", 9), ("session", 32)])
def test_modes_group_jobs_and_a_session_pays_by_the_clock(ibm, mode, cost):
    device = ibm.device(mode=mode)
    with device.session():
        for seed in range(2):
            toss(device, random_state=seed)
            ibm.clock.sleep(10)
    toss(device)
    assert [job["session_id"] for job in ibm.jobs.values()] == ["session0", "session0", "session1"]
    assert not any(session["accepting_jobs"] for session in ibm.sessions.values())
    assert list_jobs(refresh=True).charged.sum() == ibm.billed == cost
    with device.session():
        toss(device, random_state=0)
    assert len(ibm.sessions) == 2


@pytest.mark.parametrize(
    ("budget", "delay", "growth"), [(10, 0, 1), (24, 2, 1), (31, 5, 1), (60, 9, 8)]
)
def test_sessions_use_the_budget_and_never_pass_it(ibm, budget, delay, growth):
    """The delay lets a job start just before its Session ends."""
    ibm.slowdown, ibm.loading_seconds, ibm.queue_seconds = 1.5, 0, delay
    device = ibm.device(mode="session", max_qpu_seconds=budget)
    with device.session(), pytest.raises((BudgetError, JobError), match="max_qpu_seconds"):
        for step in range(20):
            toss(device, 10 * growth**step)
    assert budget / 3 < ibm.billed <= budget
    assert list_jobs(refresh=True).charged.sum() == pytest.approx(ibm.billed)


def test_a_session_outlasts_the_pieces_of_a_call_or_is_refused(ibm, monkeypatch):
    monkeypatch.setattr(pricing, "MAX_EXECUTIONS", 10)
    with pytest.raises(BudgetError, match=r"Session.*mode='batch'"):
        toss(ibm.device(mode="session", max_qpu_seconds=12), 30)
    assert not ibm.sessions
    ibm.loading_seconds = 20
    assert toss(ibm.device(mode="session", max_qpu_seconds=10**6), 30).bits.shape == (1, 30, 1)
    assert (len(ibm.jobs), len(ibm.sessions)) == (3, 1)
    with (device := ibm.device(mode="session", max_qpu_seconds=10**6)).session():
        toss(device)  # its lifetime is within IBM's eight hours


def test_the_open_plan_is_told_that_it_has_no_sessions(ibm):
    ibm.plan = "open"
    with pytest.raises(ValueError, match=r"Open Plan.*mode='batch'"):
        toss(ibm.device(mode="session"))


def test_an_expired_batch_is_replaced(ibm):
    ibm.plan, device = "open", ibm.device(mode="batch")
    with device.session():
        toss(device)
        ibm.clock.sleep(600)  # it ends between two calls
        toss(device)
        ibm.queue_seconds = 700  # it ends while a job is queued
        assert toss(device).job_ids == ("job3",)
        ibm.queue_seconds, real = 0, ibm.create_job

        def late(job):  # it ends while a job is on its way
            ibm.create_job = real
            ibm.clock.sleep(600)
            return real(job)

        ibm.create_job = late
        toss(device)
    batches = [job["session_id"][-1] for job in ibm.jobs.values()]
    assert (batches, ibm.billed) == (["0", "1", "1", "2", "3"], 12)


@pytest.mark.parametrize(("name", "value"), [("readout_error", 0.5), ("operational", 0)])
def test_a_qubit_that_dies_during_a_fit_gets_no_more_jobs(ibm, name, value):
    device = ibm.device()
    toss(device)

    def kill(properties):
        facts = properties["qubits"][device.layout(COIN)[0]]
        facts[:] = [fact for fact in facts if fact["name"] != name]
        facts.append(facts[0] | {"name": name, "unit": "", "value": value})

    ibm.edit_properties = kill
    with pytest.raises(ValueError, match="nothing was sent"):
        toss(device)
    assert len(ibm.jobs) == 1


def test_a_name_that_two_instances_share_is_refused_and_loses_no_job(ibm):
    ibm.inject("POST", "/jobs", lambda: None, after=True)  # the reply is lost
    with pytest.raises(JobError):
        toss(ibm.device(instance="open"))
    ibm.instances = {OTHER: "open", INSTANCE: "open"}
    assert toss(ibm.device(instance="open")).job_ids == ("job0",)
    with pytest.raises(ValueError, match=f"(?s)2 instances.*{OTHER}"):
        toss(ibm.device(instance="open"), random_state=1)
    assert toss(ibm.device(instance=INSTANCE), random_state=1).job_ids == ("job1",)


@pytest.mark.parametrize("usage", [None, {}, {"status": "completed"}])
def test_usage_that_is_not_reported_counts_at_the_limit(ibm, usage):
    ibm.edit_usage, device = lambda _: usage, ibm.device(max_qpu_seconds=8)
    toss(device)
    with pytest.raises(BudgetError):
        toss(device)
    assert list_jobs().charged.tolist() == [ibm.jobs["job0"]["cost"]]


def test_a_session_whose_time_is_not_reported_counts_at_its_limit(ibm):
    details = ibm.session_details
    ibm.session_details = lambda key: details(key) | {"elapsed_time": None, "usage": None}
    toss(ibm.device(mode="session", max_qpu_seconds=20))
    assert list_jobs(refresh=True).charged.sum() == 20


def test_the_ledger_is_read_under_its_lock_and_free_while_a_job_is_prepared(ibm, monkeypatch):
    reads, seen, read, send = [], [], journal.read_document, Sampler.run

    def spying_read(path, kind):
        reads.extend([is_locked()] * (kind == "ledger"))
        return read(path, kind)

    def spying_send(sampler, pubs, **options):
        assert not is_locked()
        seen.append(list_jobs(refresh=True))  # as another worker would
        return send(sampler, pubs, **options)

    monkeypatch.setattr(journal, "read_document", spying_read)
    monkeypatch.setattr(Sampler, "run", spying_send)
    assert ibm.device().submit(COIN, [np.pi], 10).result().bits.all()
    assert reads and all(reads)
    assert seen[0][["status", "charged"]].values.tolist() == [["SENDING", 6]]


def test_a_run_of_an_older_release_is_collected_but_pays_for_nothing_new(ibm, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr(sending, "PLANNER", 1)
        toss(ibm.device(), 123, random_state=0)
    assert toss(ibm.device(), 123, random_state=0).job_ids == ("job0",)
    with pytest.raises(ValueError, match=r"older release.*shots: 123\..*shots=.*run="):
        toss(ibm.device(), 130, random_state=0)
    home = shutil.copytree(Path(__file__).parents[2] / "formats/v1/home", ibm.folder / "v1")
    with pytest.raises(ValueError, match="older release"):
        toss(ibm.device(home=home))
    assert len(ibm.jobs) == 1
    assert toss(ibm.device(run="next"), 130).job_ids == ("job1",)


def test_the_stand_in_drifts_from_the_calibration_that_it_serves(ibm):
    device, program = ibm.device(), chain(3)
    angles = program.angles(1)
    calibrated = device.noise.without("relaxation")  # the stand-in's qubits never wait
    drifted = calibrated.drifted(bad_qubits=device.layout(program)[:1], random_state=0)
    ibm.actual_noise = lambda now: drifted if now > 100 else calibrated
    twin = device.simulated()
    expected = [twin.probabilities(program, angles, noise=x)[0] for x in (calibrated, drifted)]
    assert distance(*expected) > 0.08
    for chances in expected:
        assert distance(frequencies(device.run(program, angles, 8000).bits[0]), chances) < 0.03
        ibm.clock.sleep(100)
