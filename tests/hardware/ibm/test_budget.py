"""Bills in resource units, dry runs, and the limits of an instance, a Sampler and a job."""

import numpy as np
import pytest
import qiskit
from qiskit_ibm_runtime import QiskitRuntimeService, Sampler

from qtabq.hardware import BudgetError, Device, JobError, TooLargeError, list_jobs
from tests.hardware.programs import coins
from tests.hardware.standin import INSTANCE, stand_in


@pytest.fixture
def ibm(tmp_path):
    with stand_in(tmp_path) as server:
        server.time_fields, server.units_per_second = False, 0.25
        yield server


def toss(device, shots=10):
    return device.run(coins(1), [1.0], shots)


def test_both_measures_of_a_bill_are_recorded_with_the_jobs_origin(ibm):
    ibm.edit_properties = lambda p: p.update(last_update_date="2027-01-02T02:04:05Z")
    shots = toss(device := ibm.device(layout=[3]))
    assert list_jobs()[["charged", "resource_units"]].to_numpy().tolist() == [[3, 0.75]]
    found = device.provenance(coins(1), [shots, toss(device)])
    assert found.pop("versions")["qiskit"] == qiskit.__version__ and found.pop("profile")
    assert found == {
        "backend": "ibm_loop",
        "layout": [3],
        "calibration_date": "2027-01-02T02:04:05+00:00",
        "job_ids": ["job0", "job1"],
        "billed_seconds": ibm.billed,
        "billed_resource_units": ibm.billed / 4,
    }


def test_a_closed_session_frees_the_budget(ibm):
    device = ibm.device(mode="session", max_qpu_seconds=600)
    with device.session():
        toss(device)
    toss(device)
    assert list_jobs(refresh=True)["charged"].sum() == ibm.billed < 20


@pytest.mark.parametrize("mode", ["job", "session"])
def test_a_budget_in_units_is_never_passed_and_takes_its_rate_from_a_dry_run(ibm, mode):
    device = ibm.device(max_qpu_seconds=None, max_resource_units=3, mode=mode)
    with pytest.raises(BudgetError, match=r"no rate.*dry_run"):
        toss(device)
    assert not ibm.jobs
    assert device.dry_run(coins(1), [1.0], 10_000) == (5, 1.25)
    assert ibm.billed == 0 and list_jobs().empty
    with pytest.raises(BudgetError, match="max_resource_units=3"):
        for _ in range(5):
            toss(device)
    assert 2 <= ibm.billed / 4 <= 3


def test_without_dry_runs_the_rate_comes_from_any_earlier_bill(ibm):
    ibm.plan = "open"
    with pytest.raises(ValueError, match="no dry runs"):
        ibm.device().dry_run(coins(1), [1.0], 10)
    with pytest.raises(ValueError, match="simulated"):
        Device("aer").dry_run(coins(1), [1.0], 10)
    toss(ibm.device(run="first"))
    toss(device := ibm.device(max_qpu_seconds=None, max_resource_units=1))
    assert ibm.jobs["job1"]["cost"] == 4
    with pytest.raises(BudgetError):
        toss(device)


def test_a_dry_run_shows_what_the_service_would_refuse(ibm, monkeypatch):
    monkeypatch.setattr("tests.hardware.standin_executor.MAX_EXECUTIONS", 5)
    with pytest.raises(JobError, match="Too many executions"):
        ibm.device().dry_run(coins(1), [1.0], 10)


def test_the_users_own_time_limit_is_never_raised(ibm):
    sampler = Sampler(QiskitRuntimeService(instance=INSTANCE).backend("ibm_loop"))
    sampler.options.max_execution_time = 4
    toss(ibm.device(sampler))
    with pytest.raises(ValueError, match="max_execution_time=4"):
        toss(ibm.device(sampler), 20_000)
    assert [job["cost"] for job in ibm.jobs.values()] == [4]


@pytest.mark.filterwarnings("ignore:There is currently no more time")
def test_a_spent_instance_is_named_and_the_call_goes_on_later(ibm):
    ibm.unit_limit, device = 0.5, ibm.device(max_qpu_seconds=7)
    toss(device)
    with pytest.raises(JobError, match=r"usage limit.*0\.75 of 0\.5 resource units"):
        toss(device)
    ibm.unit_limit = None
    assert toss(device).job_ids == ("job1",)


def test_a_look_up_asks_for_one_page_whatever_its_count(ibm):
    ibm.inject("GET", "/jobs", lambda: (200, {"jobs": [], "count": 1}), times=50)
    ibm.device().submit(coins(1), [1.0], 10)
    assert ibm.requests.count(("GET", "/jobs")) == 1


def test_rows_are_split_by_their_instructions(ibm, monkeypatch):
    names = ibm.device().compile(coins(1)).count_ops()
    each = 50 + 10 + 2 * names["sx"] + names["rz"]
    for module in "qtabq.hardware.forms.static", "tests.hardware.standin_executor":
        monkeypatch.setattr(f"{module}.MAX_INSTRUCTIONS", 3 * each)
    ibm.device().run(coins(1), np.ones((4, 1)), 10)
    assert list_jobs()["rows"].tolist() == [3, 1]
    monkeypatch.setattr("qtabq.hardware.forms.static.MAX_INSTRUCTIONS", each - 1)
    with pytest.raises(TooLargeError, match="control instructions"):
        toss(ibm.device())
