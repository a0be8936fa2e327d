"""Keeps a user's script, which opens psana in the usual way, from asking SLAC's logbook."""

import os
import sys

import requests

_get = requests.get


def _loopback_get(url, *arguments, **options):
    if url.startswith("http://127.0.0.1:"):
        return _get(url, *arguments, **options)
    response = requests.Response()
    response.status_code = 404
    return response


def _watch(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        print("tried to reach", arguments[0], flush=True)
        os._exit(3)


requests.get = _loopback_get
sys.addaudithook(_watch)
