"""A job that says who it is on port 7000, and tries the network for a test.

The test sends a Python expression to the socket NAME.sock in the job's directory.
"""

import os
import socket
import sys
import threading

NAME, PORT = sys.argv[1], 7000


def greeting_of(host, patience=0.3):
    try:
        with socket.create_connection((host, PORT), patience) as connection:
            connection.settimeout(None)
            return connection.makefile().read()
    except OSError:
        return None


def greet(listener):
    while True:
        with listener.accept()[0] as connection:
            connection.sendall(NAME.encode())


threading.Thread(target=greet, args=[socket.create_server(("", PORT))], daemon=True).start()
orders = socket.create_server(f"{NAME}.new", family=socket.AF_UNIX)
os.rename(f"{NAME}.new", f"{NAME}.sock")
while True:
    with orders.accept()[0] as test:
        test.sendall(repr(eval(test.makefile().readline())).encode())
