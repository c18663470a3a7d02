#!/usr/bin/env python3
"""The two things that a scheduler does with topoplace, over REST.

    scheduler.py http://127.0.0.1:7411 reserve NAME
    scheduler.py http://127.0.0.1:7411 watch
"""

import contextlib
import http.client
import itertools
import json
import random
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
import uuid

CURABLE = {"OVERLOADED", "SLOW_WATCHER", "NOT_READY", "OUTCOME_UNKNOWN", "DEADLINE_EXCEEDED", "UNREACHABLE"}


class Failure(Exception):
    def __init__(self, reason, message):
        super().__init__(message)
        self.reason = reason


def refusal(status):
    reasons = [detail["reason"] for detail in status.get("details", []) if detail["@type"].endswith("ErrorInfo")]
    return Failure(reasons[0] if reasons else "", status["message"])


def lines(url, body=None, method=None, **query):
    """Yields the lines of an answer. A body makes the request a POST."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(f"{url}?{urllib.parse.urlencode(query)}", data, {"Content-Type": "application/json"}, method=method)
    try:
        try:
            # A watch has a bookmark every 5 s, so a long silence is a dead connection.
            with urllib.request.urlopen(request, timeout=30) as answer:
                yield from answer
        except urllib.error.HTTPError as error:
            raise refusal(json.load(error)) from None
    except (OSError, http.client.HTTPException) as error:
        raise Failure("UNREACHABLE", str(error)) from None


def parse(text):
    try:
        return json.loads(text)
    except ValueError:
        raise Failure("UNREACHABLE", "the answer was cut short") from None


def call(url, body=None, **query):
    return parse(b"".join(lines(url, body, **query)))


def pause(attempt):
    """Backs off, at random so that callers do not all return together."""
    time.sleep(random.uniform(0, 0.1 * 2 ** min(attempt, 5)))


def retry(url, body=None, **options):
    """Repeats one request until the server answers."""
    for attempt in itertools.count():
        try:
            return call(url, body, **options)
        except Failure as failure:
            if failure.reason not in CURABLE:
                raise
            print("retrying:", failure, flush=True)
        pause(attempt)


def start(reservation):
    for member in reservation["members"]:
        print(f"start {reservation['name']} on {member['node']}, CPUs {member['cpus']}", flush=True)


def reserve(server, name):
    """Waits in line for a hold. Either expires if the scheduler dies before it has started the work."""
    hold = retry(f"{server}/v1/reservations", {
        "name": name,
        "ttl": "60s",
        "wait": True,
        "labels": {"scheduler": "example"},
        "requestId": str(uuid.uuid4()),  # The same on every try, so a lost answer allocates nothing twice.
        "workload": {"groups": [{"resources": {"cpu": "2", "memory": "1Gi"}}]},
    })
    url = f"{server}/v1/reservations/{urllib.parse.quote(name)}"
    if waiting := hold.get("waiting"):
        print(f"waiting: number {waiting.get('position', 0)} in line: {waiting['message']}", flush=True)
    # Renew keeps its place, and answers with the grant. A scheduler with many requests would hear of that from its watch.
    for attempt in itertools.takewhile(lambda _: hold.get("waiting"), itertools.count()):
        pause(attempt)
        hold = retry(f"{url}:renew", {"uid": hold["uid"]})
    start(hold)
    # The uid keeps a late retry from confirming a successor of the same name.
    retry(f"{url}:confirm", {"uid": hold["uid"]})


def obey(server, reservation):
    """Stops the work of a reservation that is asked to leave, and starts it elsewhere if that will do. Nothing is freed before."""
    own = reservation.get("labels", {}).get("scheduler") == "example"
    if not own or not reservation.get("eviction") or reservation.get("endTime"):
        return
    reason = reservation["eviction"]["reason"]
    print("stop", reservation["name"], reason, flush=True)
    url = f"{server}/v1/reservations/{urllib.parse.quote(reservation['name'])}"
    identity = {"namespace": reservation["namespace"], "uid": reservation["uid"]}
    if reason in ("drained", "moved"):
        # A gang would stop only the eviction's members. If they have no other place, all of it ends.
        with contextlib.suppress(Failure):
            start(retry(f"{url}:resize", {**identity, "replaceEvicted": True}))
            return
    retry(url, method="DELETE", **identity)


def list_all(server):
    """Returns the point from which to watch."""
    token = ""
    while True:
        page = call(f"{server}/v1/reservations", pageToken=token)
        for reservation in page.get("reservations", []):
            print("listed", reservation["name"], reservation["state"], flush=True)
            obey(server, reservation)
        token = page.get("nextPageToken")
        if not token:
            return {"fromRevision": page.get("revision", "0"), "epoch": page["epoch"]}


def follow(server):
    """Lists the reservations, then watches from the list's revision, and obeys the evictions of its own."""
    point, attempt = None, 0
    while True:
        try:
            point = point or list_all(server)
            for line in map(parse, lines(f"{server}/v1/watch", kinds="reservation", **point)):
                if "error" in line:
                    raise refusal(line["error"])
                event, attempt = line["result"], 0
                point["fromRevision"] = event.get("revision", "0")  # Bookmarks move it on too.
                if reservation := event.get("reservation"):
                    print(event["cause"], reservation["name"], reservation["state"], flush=True)
                    obey(server, reservation)
        except Failure as failure:
            if failure.reason in ("COMPACTED", "WRONG_EPOCH"):
                point = None
            elif failure.reason not in CURABLE:
                raise
        pause(attempt)
        attempt += 1


if __name__ == "__main__":
    try:
        match sys.argv[1:]:
            case [server, "reserve", name]:
                reserve(server, name)
            case [server, "watch"]:
                follow(server)
            case _:
                sys.exit(__doc__)
    except Failure as failure:
        sys.exit(f"{failure.reason}: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
