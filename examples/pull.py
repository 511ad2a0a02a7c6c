#!/usr/bin/env python3
"""Prints a topic's rows and then its changes. Usage: pull.py http://127.0.0.1:7400 TOPIC"""

import json
import os
import sys
import time
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

broker, topic = sys.argv[1:]


def call(method: str, path: str = "", body: object = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    headers = {"Authorization": f"Bearer {os.environ.get('CDC_TOKEN', '')}"}
    request = Request(f"{broker}/v1/subscriptions/example-python{path}", data, headers, method=method)
    with urlopen(request, timeout=30) as answer:
        return json.loads(answer.read() or "null")


is_subscribed = False
while True:
    try:
        is_subscribed = is_subscribed or call("PUT", body={"topic": topic, "snapshot": True})
        page = call("GET", "/events?wait=10s")
        for event in page["events"]:
            print(json.dumps(event), flush=True)
        call("POST", "/ack", {"ack": page["ack"]})
    except (OSError, HTTPException) as error:
        # After a seek (409) or while the broker is away, what was not acknowledged comes again.
        if isinstance(error, HTTPError) and error.code not in (409, 503):
            sys.exit(error.read().decode())
        time.sleep(1)
