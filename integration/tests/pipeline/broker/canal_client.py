"""Drives the broker with Canal's Python client. Usage: canal_client.py PORT PASSWORD plain|scrambled FILTER STEP…

A step is `get`, `ack`, `rollback` or `reconnect`. Each `get` prints its batch's entries as one line of JSON.
"""

import contextlib
import hashlib
import json
import sys
from typing import Any

from canal.client import Client
from canal.protocol import CanalProtocol_pb2, EntryProtocol_pb2

port, password, proof, table_filter, *steps = sys.argv[1:]


def sha1(data: bytes) -> bytes:
    return hashlib.sha1(data).digest()


def connect() -> Any:
    client, secret = Client(), password.encode()
    if proof == "plain":
        client.connect("127.0.0.1", int(port))
    else:
        # As Canal's Java client does. The Python one drops the seed.
        client.connector.connect("127.0.0.1", int(port))
        packet = CanalProtocol_pb2.Packet.FromString(client.connector.read_next_packet())
        assert packet.version == 1
        mask = sha1(CanalProtocol_pb2.Handshake.FromString(packet.body).seeds + sha1(sha1(secret)))
        secret = bytes(a ^ b for a, b in zip(sha1(secret), mask, strict=True)).hex().encode()
    client.check_valid(b"canal", secret)
    client.subscribe(filter=table_filter.encode())
    return client


def columns(values: Any) -> list[list[object]]:
    return [[c.name, None if c.isNull else c.value, c.mysqlType, c.sqlType, c.isKey, c.updated] for c in values]


def describe(entry: Any) -> object:
    if entry.entryType != EntryProtocol_pb2.ROWDATA:
        return EntryProtocol_pb2.EntryType.Name(entry.entryType)
    change = EntryProtocol_pb2.RowChange.FromString(entry.storeValue)
    assert entry.header.eventType == change.eventType and entry.header.executeTime > 0 and entry.header.logfileName
    kind = EntryProtocol_pb2.EventType.Name(change.eventType)
    table = f"{entry.header.schemaName}.{entry.header.tableName}"
    if change.isDdl:
        return [kind, table, change.sql]
    return [kind, table, *([columns(row.beforeColumns), columns(row.afterColumns)] for row in change.rowDatas)]


results, out = sys.stdout, []
with contextlib.redirect_stdout(sys.stderr):
    client = connect()
    for step in steps:
        if step == "get":
            batch = client.get_without_ack(2)
            out.append(batch["id"])
            print(json.dumps([describe(entry) for entry in batch["entries"]]), file=results)
        elif step == "ack":
            client.ack(out.pop(0))
        elif step == "rollback":
            client.rollback(0)
            out.clear()
        else:
            client.disconnect()
            client, out = connect(), []
