"""The stand-in's jobs, Batches and Sessions, under IBM's rules and on a clock of its own."""

import math

JOBS_A_MINUTE = 5
MAX_JOB_SECONDS = 3 * 3600
INTERACTIVE_SECONDS = 60  # a Session that waits longer for a job stops its bill until the next
LIFETIMES = {"open": 600, "premium": 8 * 3600}
CLOSED = {"status": "Failed", "reason": "Session has been closed.", "reason_code": 1217}


class Clock:
    """Stands in for the `time` module, so that waiting takes no time."""

    def __init__(self):
        self.now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


def refusal(status, message, code=None):
    return status, {"errors": [{"code": code, "message": message}]}


class Queue:
    """A job runs, and moves the clock on, when it is looked at once its turn has come.

    `jobs` and `sessions` record what arrived; the other attributes are for tests to set.
    """

    def __init__(self):
        self.clock, self.jobs, self.sessions = Clock(), {}, {}
        self.plan = "premium"
        self.paused = False  # jobs stay in the queue
        self.queue_seconds = 0  # the wait before each job, after the one before it
        self.loading_seconds = 1  # wall clock of each job that is no QPU time
        self.failures = set()  # numbers of the jobs that fail, counted from 0
        self.slowdown = 1.0  # actual usage over the usual
        self.edit_usage = lambda usage: usage
        self.actual_noise = lambda now: None  # the chip's Noise at each time of the clock
        self.units_per_second = 1 / 60
        self.unit_limit = None  # the instance's own, in resource units
        self.time_fields = True  # False leaves out the fields that IBM will remove
        self._free_at = 0.0

    @property
    def billed(self):
        dedicated = {key for key, each in self.sessions.items() if each["mode"] == "dedicated"}
        paid = [job for job in self.jobs.values() if not job["backend"].startswith("mock_")]
        own = sum(job["usage"] for job in paid if job.get("session_id") not in dedicated)
        bills = (Queue.session_details(self, key)["usage"] for key in dedicated)
        return own + sum(bill["details"][0]["metric"]["value"] for bill in bills)

    def instance_usage(self):
        used = self.billed * self.units_per_second
        reached = self.unit_limit is not None and used >= self.unit_limit
        usage = {"usage_consumed_ru": used, "usage_limit_ru": self.unit_limit}
        return usage | {"usage_limit_reached": reached}

    def create_job(self, job):
        recent = [each for each in self.jobs.values() if each["at"] > self.clock.now - 60]
        if len(recent) >= JOBS_A_MINUTE:
            return refusal(429, "Too many requests.")
        if self.instance_usage()["usage_limit_reached"]:
            return refusal(409, "Usage exceeds instance limit.")
        if "session_id" in job:
            session = self.session_details(job["session_id"])
            if not session["accepting_jobs"]:
                return refusal(400, CLOSED["reason"], CLOSED["reason_code"])
            if job.get("cost", 0) > session["max_ttl"]:
                return refusal(400, "The job's time limit is above the session's.")
        job |= {"id": f"job{len(self.jobs)}", "at": self.clock.now, "usage": 0, "result": ""}
        self.jobs[job["id"]] = job | {"state": {"status": "Queued"}}
        return 200, {"id": job["id"], "backend": job["backend"]}

    def create_session(self, session):
        if session["mode"] == "dedicated" and self.plan == "open":
            return refusal(400, "The Open Plan has no sessions.")
        if session.setdefault("max_ttl", LIFETIMES[self.plan]) > LIFETIMES[self.plan]:
            return refusal(400, "max_ttl is above the plan's maximum.")
        key = f"session{len(self.sessions)}"
        self.sessions[key] = session | {"id": key, "accepting_jobs": True, "closed": math.inf}
        return 200, {"id": key}

    def close_session(self, key, *, cancel):
        session = self.sessions[key]
        session.update(accepting_jobs=False, closed=min(session["closed"], self.clock.now))
        for job in self._jobs_of(key) if cancel else ():
            self.cancel(job)
        return 200, {}

    def session_details(self, key):
        """A Session is billed by the clock, and its lifetime does not stop a running job."""
        session, jobs = self.sessions[key], self._jobs_of(key)
        spans = sorted(job["span"] for job in jobs if "span" in job)
        expiry = spans[0][0] + session["max_ttl"] if spans else math.inf
        if self.clock.now >= expiry:
            session["accepting_jobs"] = False
            for job in filter(_is_queued, jobs):
                job["state"] = CLOSED
        busy = session["accepting_jobs"] or any(map(_is_queued, jobs))
        last = min(self.clock.now, expiry, math.inf if busy else session["closed"])
        nexts = [start for start, _ in spans[1:]] + [last]
        elapsed = sum(
            end - start + min(max(following - end, 0), INTERACTIVE_SECONDS)
            for (start, end), following in zip(spans, nexts, strict=False)
        )
        return {name: session[name] for name in ("id", "mode", "max_ttl", "accepting_jobs")} | {
            "backend_name": session["backend"],
            "state": ("active" if spans else "open") if busy else "closed",
            "started_at": "2026-01-01T00:00:00Z" if spans else None,
            "usage": self._usage(elapsed),
            **({"elapsed_time": elapsed} if self.time_fields else {}),
        }

    def cancel(self, job):
        if not _is_queued(job):
            return refusal(409, "The job has ended.")
        job["state"] = {"status": "Cancelled"}
        return 200, {}

    def metrics(self, job):
        status = "pending" if _is_queued(job) else "complete"
        old = {"qpu_charge_time_seconds": job["usage"]} if self.time_fields else {}
        return {"usage": self.edit_usage(self._usage(job["usage"]) | old | {"status": status})}

    def advance(self, job):
        if "session_id" in job:
            self.session_details(job["session_id"])
        turn = max(job["at"], self._free_at) + self.queue_seconds
        if _is_queued(job) and not self.paused and self.clock.now >= turn:
            start, job["state"] = self.clock.now, self._execute(job)
            self.clock.sleep(self.loading_seconds + job["usage"])
            job["span"], self._free_at = (start, self.clock.now), self.clock.now

    def _usage(self, seconds):
        units = {"value": seconds * self.units_per_second, "unit": "resource_units"}
        return units | {"details": [units | {"metric": {"id": "qpu", "value": seconds}}]}

    def _jobs_of(self, key):
        return [job for job in self.jobs.values() if job.get("session_id") == key]

    def _execute(self, job):
        from tests.hardware.standin_executor import Invalid, execute

        if int(job["id"].removeprefix("job")) in self.failures:
            job["usage"] = 1
            return {"status": "Failed", "reason": "Control electronics fault", "reason_code": 9999}
        backend = job["backend"].replace("mock_", "ibm_")
        try:
            result, executions = execute(job["params"], backend, self.actual_noise(self.clock.now))
        except Invalid as error:
            return {"status": "Failed", "reason": str(error), "reason_code": 1517}
        usage = math.ceil(self.slowdown * (2 + executions * 0.3e-3))
        job["usage"] = min(usage, job.get("cost", usage), MAX_JOB_SECONDS)
        if usage > job["usage"]:
            return {"status": "Cancelled", "reason": "Ran too long", "reason_code": 1305}
        job["result"] = result
        return {"status": "Completed"}


def _is_queued(job):
    return job["state"]["status"] == "Queued"
