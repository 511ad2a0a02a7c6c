"""Uses a router as an application would, with PyMySQL. Arguments: the port and the password of `shop`."""

import sys
from decimal import Decimal

import pymysql

connection = pymysql.connect(host="127.0.0.1", port=int(sys.argv[1]), user="shop", password=sys.argv[2], database="app")
with connection.cursor() as cursor:
    name = 'it\'s \\ "é" 🦦'
    rows = [(6000, name, b"\0\xff'", Decimal("1.250")), (6003, None, None, Decimal("2.000"))]
    assert cursor.executemany("INSERT INTO user (uid, name, bytes, price) VALUES (%s, %s, %s, %s)", rows) == 2
    cursor.execute("SELECT uid, name, bytes, price FROM user WHERE uid >= %s ORDER BY uid", (6000,))
    assert list(cursor.fetchall()) == rows
    connection.rollback()
    assert cursor.execute("SELECT * FROM user WHERE uid IN %s", ((6000, 6001, 6003),)) == 0

    cursor.execute("SET sql_mode = 'NO_BACKSLASH_ESCAPES'")
    cursor.execute("INSERT INTO ticket (note) VALUES (%s)", (name,))
    ticket = cursor.lastrowid
    connection.commit()
    cursor.execute("SELECT note, CURRENT_USER() FROM ticket WHERE id = %s", (ticket,))
    assert cursor.fetchone() == (name, "shop@%")
connection.ping(reconnect=False)
connection.select_db("app")
connection.close()
