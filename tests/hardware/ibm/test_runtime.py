"""The real Runtime client against the loopback stand-in."""

import copy
import logging
import pickle
import socket
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from qiskit.primitives import BackendSamplerV2
from qiskit_ibm_runtime import QiskitRuntimeService, Sampler, Session

from qtabq.ansatz import Ansatz
from qtabq.circuits import AnsatzProgram
from qtabq.hardware import BudgetError, Device, JobError, cancel_jobs, list_jobs, pricing
from tests.hardware.programs import chain, coins, distance, frequencies
from tests.hardware.standin import INSTANCE, TOKEN, stand_in

PROGRAM = chain(3)
ANGLES = PROGRAM.angles(2)


@pytest.fixture
def ibm(tmp_path):
    with stand_in(tmp_path) as server:
        yield server


def run(device, shots=100, **options):
    return device.run(PROGRAM, ANGLES, shots, **options)


def train(device, steps, random_state=None):
    """A loop whose every request depends on the shots before it."""
    rng = np.random.default_rng(device.seed(random_state))
    device.check_budget(PROGRAM, [(1, 100)] * steps)
    angles = rng.uniform(0, 3, (1, 5))
    for _ in range(steps):
        angles = angles + device.run(PROGRAM, angles, 100, random_state=rng).bits.mean()
    return angles


def test_the_stand_in_blocks_other_sockets_here_and_in_children(ibm):
    with socket.create_server(("127.0.0.1", 0)) as other:
        with pytest.raises(PermissionError):
            socket.create_connection(other.getsockname())
        attempt = f"socket.create_connection({other.getsockname()})"
        code = f"import socket\nwith pytest.raises(PermissionError): {attempt}"
        assert ibm.child(code).wait(60) == 0


@pytest.mark.parametrize(
    "profile",
    [
        "",
        "[dynamical_decoupling]\nenable = true",
        "[twirling]\ngates = true\nmeasure = true",
        '[scheduling]\nmethod = "asap"',
        "[optimization]\nfractional_gates = true",
    ],
)
def test_shots_follow_the_circuit_under_each_option(ibm, tmp_path, profile):
    (tmp_path / "mine.toml").write_text(profile)
    ansatz = Ansatz.layered("n2,c2", depth=1)
    angles = np.random.default_rng(0).normal(size=(2, ansatz.num_angles))
    device = ibm.device(profile=tmp_path / "mine.toml")
    shots = device.run(AnsatzProgram(ansatz), angles, 3000)
    assert (shots.bits.shape, shots.backend, shots.job_ids) == ((2, 3000, 4), "ibm_loop", ("job0",))
    for bits, ideal in zip(
        shots.bits, Device().probabilities(AnsatzProgram(ansatz), angles), strict=True
    ):
        assert distance(frequencies(bits), ideal) < 0.06
    assert ("rzz" in device.compile(AnsatzProgram(ansatz)).count_ops()) == ("fractional" in profile)


def test_a_full_size_chip_runs_with_its_own_profile(ibm):
    device = ibm.device("ibm_fez", instance="open")
    assert (device.profile.name, device.num_qubits) == ("heron", 156)
    assert distance(frequencies(run(device, 3000).bits[1]), PROGRAM.ideal(ANGLES[1])) < 0.06
    zero, one = device.readout_errors(PROGRAM).T
    assert (zero != one).any()


@pytest.mark.parametrize(
    "fault",
    [
        {"instance": None},
        {"instance": "auto"},
        {"run": None},
        {"run": "../up"},
        {"max_qpu_seconds": None},
        {"max_qpu_seconds": float("inf")},
        {"max_qpu_seconds": float("nan")},
        {"mode": "turbo"},
    ],
)
def test_nothing_connects_without_an_instance_a_run_and_a_budget(ibm, fault):
    with pytest.raises(ValueError, match=next(iter(fault))):
        ibm.device(**fault)
    assert not ibm.requests


def test_a_call_over_budget_is_refused_with_its_price(ibm):
    device = ibm.device(max_qpu_seconds=8)
    price = device.estimate_seconds(PROGRAM, [(2, 50_000)])
    with pytest.raises(BudgetError, match=f"about {price:g} QPU seconds"):
        run(device, 50_000)
    with pytest.raises(BudgetError, match="about 9 QPU"):
        device.check_budget(PROGRAM, [(1, 100)] * 3)
    assert not ibm.jobs


def test_copies_and_new_devices_share_the_budget_by_actual_usage(ibm):
    ibm.slowdown = 2  # 5 seconds a job, against an estimate of 3
    device = ibm.device(max_qpu_seconds=12)
    run(copy.deepcopy(device), random_state=0)
    run(pickle.loads(pickle.dumps(device)), random_state=1)
    with pytest.raises(BudgetError, match=r"has 2 of its 12 left.*seconds to at least 1[3-9]"):
        run(ibm.device(max_qpu_seconds=12), random_state=2)
    assert list_jobs().usage.sum() == ibm.billed == 10


def test_racing_workers_cannot_overspend(ibm):
    def attempt(seed):
        try:
            return ibm.device(max_qpu_seconds=13).submit(PROGRAM, ANGLES, 100, random_state=seed)
        except BudgetError:
            return None

    ibm.paused = True
    ibm.device().layout(PROGRAM)
    with ThreadPoolExecutor(4) as pool:
        sent = [job for job in pool.map(attempt, range(4)) if job]
    assert len(sent) == len(ibm.jobs) == 2
    assert sum(job["cost"] for job in ibm.jobs.values()) <= 13


def test_a_job_that_overruns_is_stopped_and_gets_longer_next_time(ibm):
    ibm.slowdown = 4
    with pytest.raises(JobError, match="job0 ran past its limit of 6"):
        run(ibm.device())
    assert run(ibm.device()).job_ids == ("job1",)


def test_a_seed_names_a_request(ibm):
    device = ibm.device()
    first = run(device, random_state=1)
    assert run(device, random_state=1).job_ids == first.job_ids
    assert run(device, random_state=2).job_ids != first.job_ids
    ibm.requests.clear()
    assert (run(ibm.device(), random_state=1).bits == first.bits).all()
    assert not ibm.requests


def test_unseeded_calls_are_new_on_one_device_and_replayed_on_the_next(ibm):
    device = ibm.device()
    copies = [
        device,
        pickle.loads(pickle.dumps(device)),
        device.replace(layout=device.layout(PROGRAM)),
    ]
    assert [run(each).job_ids for each in copies] == [("job0",), ("job1",), ("job2",)]
    again = ibm.device()
    assert [run(again).job_ids[0] for _ in range(4)] == ["job0", "job1", "job2", "job3"]


def test_submit_now_and_collect_later(ibm):
    ibm.paused = True
    device = ibm.device()
    first, second = (device.submit(PROGRAM, ANGLES, 100) for _ in range(2))
    assert (first.job_ids, second.job_ids, first.done()) == (("job0",), ("job1",), False)
    with pytest.raises(JobError, match=r"Timed out waiting for job job0.*result\(\) again"):
        first.result(timeout=0.1)
    assert device.submit(PROGRAM, ANGLES, 100).job_ids == ("job0",)  # the cell is run again
    ibm.paused = False
    assert ibm.device().submit(PROGRAM, ANGLES, 100).result().job_ids == ("job0",)
    assert len(ibm.jobs) == 2


def test_a_loop_is_replayed_within_a_budget_that_only_just_fits(ibm):
    train(ibm.device(max_qpu_seconds=12), 2)
    finished = train(ibm.device(max_qpu_seconds=12), 4)
    assert (train(ibm.device(max_qpu_seconds=12), 4) == finished).all()
    assert (len(ibm.jobs), ibm.billed) == (4, 12)


def test_another_loop_gets_no_credit_for_the_first(ibm):
    train(ibm.device(max_qpu_seconds=15), 3, random_state=0)
    with pytest.raises(BudgetError, match="about 9 QPU seconds"):
        train(ibm.device(max_qpu_seconds=15), 3, random_state=1)
    assert len(ibm.jobs) == 3


def test_a_run_keeps_its_calibration_but_sends_nothing_to_a_dead_qubit(ibm):
    one = coins(1)
    first = ibm.device().run(one, [1.0], 100)
    (qubit,) = ibm.device().layout(one)

    def kill(properties):
        for value in properties["qubits"][qubit]:
            if value["name"] == "readout_error":
                value["value"] = 0.5

    ibm.edit_properties = kill
    assert ibm.device().run(one, [1.0], 100).job_ids == first.job_ids
    with pytest.raises(ValueError, match="has died"):
        ibm.device().run(one, [2.0], 100)
    assert ibm.device(run="next").layout(one) != (qubit,)


@pytest.mark.parametrize("moment", ["before", "during", "after"])
def test_a_killed_process_pays_once(ibm, moment):
    def kill():
        ibm.children[0].kill()

    if moment == "after":
        ibm.inject("GET", "/jobs/job0/results", kill)
    else:
        ibm.inject("POST", "/jobs", kill, after=moment == "during")
    child = ibm.child(
        "from qtabq.hardware import Device\n"
        "from tests.hardware.programs import chain\n"
        f"device = Device('ibm_loop', instance={INSTANCE!r}, run='test', max_qpu_seconds=3)\n"
        "device.run(chain(3), chain(3).angles(2), 100)"
    )
    assert child.wait(100) < 0
    assert list_jobs().status.tolist() == ["DONE" if moment == "after" else "SENDING"]
    assert run(ibm.device(max_qpu_seconds=3)).job_ids == ("job0",)
    assert (len(ibm.jobs), ibm.billed, list_jobs().charged.sum()) == (1, 3, 3)


def test_a_twin_made_by_a_5xx_is_cancelled_or_counted(ibm):
    ibm.paused = True
    ibm.inject("POST", "/jobs", 502, after=True)
    job = ibm.device().submit(PROGRAM, ANGLES, 100, random_state=0)
    ibm.paused = False
    assert job.result().job_ids == ("job0",)
    assert (ibm.jobs["job1"]["state"]["status"], ibm.billed) == ("Cancelled", 3)
    ibm.inject("POST", "/jobs", 502, after=True)  # now both run before they can be stopped
    run(ibm.device(), random_state=1)
    assert list_jobs().charged.sum() == ibm.billed == 9


@pytest.mark.parametrize(
    ("method", "path"), [("POST", "/jobs"), ("GET", "/jobs"), ("GET", "/jobs/job0/results")]
)
def test_an_outage_says_what_to_do_and_costs_nothing_more(ibm, method, path):
    device = ibm.device()
    ibm.inject(method, path, 503, times=6)
    with pytest.raises(JobError, match=r"(?s)job (job0|qtabq-\w+).*same call again"):
        run(device)
    assert run(device).job_ids == ("job0",)
    assert len(ibm.jobs) == 1


def test_large_requests_are_split_and_only_a_failed_piece_is_sent_again(ibm, monkeypatch):
    monkeypatch.setattr(pricing, "MAX_EXECUTIONS", 100)
    ibm.failures = {1}
    device, angles = ibm.device(), [[0, np.pi], [np.pi, 0]]
    with pytest.raises(JobError, match=r"job1 failed.*(?s:.*)Control electronics.*same call again"):
        device.run(coins(2), angles, 150)
    shots = device.run(coins(2), angles, 150)
    assert shots.job_ids == ("job0", "job4", "job2", "job3")
    assert shots.bits.sum(axis=1).tolist() == [[0, 150], [150, 0]]
    assert list_jobs().charged.sum() == ibm.billed


def test_jobs_are_listed_and_cancelled(ibm):
    assert list_jobs().empty
    ibm.paused = True
    jobs = [ibm.device().submit(PROGRAM, ANGLES, 100, random_state=seed) for seed in range(3)]
    assert cancel_jobs("test", "job1") == ["job1"]
    assert list_jobs("test").status.tolist() == ["QUEUED", "CANCELLED", "QUEUED"]
    with pytest.raises(JobError, match="job1 was cancelled"):
        jobs[1].result()
    with pytest.raises(ValueError, match="no job 'job9'"):
        cancel_jobs("test", ["job9"])
    with pytest.raises(ValueError, match="No run 'typo'"):
        list_jobs("typo")
    assert cancel_jobs("test") == ["job0", "job2"]
    assert list_jobs(refresh=True).charged.sum() == 0


def test_the_session_of_a_killed_process_is_closed(ibm):
    ibm.inject("GET", "/jobs/job0/results", lambda: ibm.children[0].kill())
    child = ibm.child(
        "from qtabq.hardware import Device\n"
        "from tests.hardware.programs import chain\n"
        f"device = Device('ibm_loop', instance={INSTANCE!r}, run='test', max_qpu_seconds=20,"
        " mode='session')\n"
        "with device.session(): device.run(chain(3), chain(3).angles(2), 100)"
    )
    assert child.wait(100) < 0
    device = ibm.device(mode="session", max_qpu_seconds=20)
    assert run(device).job_ids == ("job0",)
    assert not ibm.sessions["session0"]["accepting_jobs"]
    assert run(device).job_ids == ("job1",)


def test_a_users_sampler_is_metered_or_refused(ibm):
    backend = QiskitRuntimeService(instance=INSTANCE).backend("ibm_loop")
    options = {"environment": {"job_tags": ["mine"]}, "execution": {"rep_delay": 4e-4}}
    sampler = Sampler(backend, options=options)
    with pytest.raises(ValueError, match="max_qpu_seconds"):
        Device(sampler)
    device = ibm.device(sampler)
    run(device.replace(max_qpu_seconds=50))
    assert "mine" in ibm.jobs["job0"]["tags"]
    assert sampler.options.environment.job_tags == ["mine"]
    assert list_jobs().charged.sum() == 3
    calls = [(1, 10**5)]
    assert device.estimate_seconds(PROGRAM, calls) > ibm.device().estimate_seconds(PROGRAM, calls)
    for unmetered in (Sampler(Session(backend)), BackendSamplerV2(backend=backend)):
        with pytest.raises(ValueError, match="cannot meter"):
            ibm.device(unmetered)
    with Session(backend), pytest.raises(ValueError, match="cannot meter"):
        run(ibm.device(backend), random_state=5)
    with pytest.raises(ValueError, match="belongs to"):
        ibm.device(backend, instance="another")
    assert len(ibm.jobs) == 1


def test_the_token_reaches_no_file_log_repr_or_pickle(ibm, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    sampler = Sampler(QiskitRuntimeService(instance=INSTANCE).backend("ibm_loop"))
    device = ibm.device(sampler, mode="batch", home=tmp_path / "elsewhere")
    with device.session():
        job = device.submit(PROGRAM, ANGLES, 100)
        seen = [pickle.dumps(device), pickle.dumps(job), f"{device} {job} {job.result()}".encode()]
    files = list((tmp_path / "elsewhere").rglob("*.qtabq"))
    assert len(files) == 3
    for path in files:
        with zipfile.ZipFile(path) as archive:
            seen += [archive.read(name) for name in archive.namelist()]
    assert not any(TOKEN.encode() in text for text in [*seen, caplog.text.encode()])
    assert pickle.loads(seen[1]).result().job_ids == ("job0",)
