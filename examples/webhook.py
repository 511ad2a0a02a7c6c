#!/usr/bin/env python3
"""Prints the events that the broker pushes, if their signature holds. Usage: WEBHOOK_SECRET=whsec_… webhook.py PORT"""

import hmac
import json
import os
import sys
import time
from base64 import b64decode, b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer

KEY = b64decode(os.environ["WEBHOOK_SECRET"].removeprefix("whsec_"))
AGE_MAX_SECONDS = 300


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        sent_at = self.headers["webhook-timestamp"]
        signed = f"{self.headers['webhook-id']}.{sent_at}.".encode() + body
        expected = "v1," + b64encode(hmac.digest(KEY, signed, "sha256")).decode()
        is_signed = hmac.compare_digest(expected, self.headers.get("webhook-signature", ""))
        if not is_signed or abs(time.time() - int(sent_at)) > AGE_MAX_SECONDS:
            self.send_error(401)
            return
        for event in json.loads(body)["events"]:
            print(json.dumps(event), flush=True)
        self.send_response(204)
        self.end_headers()


HTTPServer(("127.0.0.1", int(sys.argv[1])), Receiver).serve_forever()
