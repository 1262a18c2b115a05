"""Lets `optrace attach` into a process that was started without optrace.

A thread sleeps on a socket that only this user is served on. It loads nothing until it is asked.
`OPTRACE_ATTACH=1` starts it with the process, and from Python 3.14 on `optrace attach` itself can.
The other end is src/record/attach/listener.rs.
"""

import _socket
import _thread
import os
import sys

TYPE_CHECKING = False  # importing `typing` would slow every Python's start
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_PATIENCE = 150  # seconds; the other end waits for all ranks


def read_message(receive: "Callable[[int], bytes]") -> "dict[str, str]":
    """Reads `NAME=VALUE` and a 0 for each variable, and one more 0."""
    message = b""
    while not message.endswith(b"\0\0"):
        more = receive(4096)
        if not more:
            raise EOFError("optrace's own process has ended")
        message += more
    entries = (os.fsdecode(entry).partition("=") for entry in message[:-2].split(b"\0"))
    return {name: value for name, _, value in entries}


def load_tier(runtime: str) -> "Any":
    """Gives the module `_optrace.late`, and leaves `sys.path` alone."""
    from importlib import import_module, util

    folder = os.path.join(runtime, "_optrace")
    if "_optrace" not in sys.modules:
        spec: Any = util.spec_from_file_location("_optrace", os.path.join(folder, "__init__.py"))
        sys.modules["_optrace"] = util.module_from_spec(spec)
    loaded = os.path.dirname(sys.modules["_optrace"].__path__[0])
    if os.path.basename(loaded) != os.path.basename(runtime):
        raise RuntimeError(
            "another build of optrace has recorded it. Cure: use that, or restart it"
        )
    return import_module("_optrace.late")


def listen(*, in_children: bool) -> None:
    """Does nothing if it cannot, or if the process listens already."""
    # It takes the thread that first imports it for the main one, and waits for that at the exit.
    __import__("threading")
    # gevent and eventlet put coroutines in the place of threads.
    starters = (getattr(_thread, name, None) for name in ("start_new_thread", "start_new"))
    start: Any = next((it for it in starters if type(it) is type(len)), None)
    server = None

    def open_server() -> None:
        nonlocal server
        try:
            server = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
            server.settimeout(None)
            server.bind(_address())
            server.listen()
            start(_serve, (server,))
        except (OSError, RuntimeError, TypeError):
            close_server()

    def close_server() -> None:
        nonlocal server
        if server is not None:
            (server.close if _is_ours(server) else server.detach)()
        server = None

    open_server()
    if server is not None:
        os.register_at_fork(after_in_child=close_server)
        if in_children:
            os.register_at_fork(after_in_child=open_server)


def _address() -> bytes:
    """Containers can share their sockets' names, and have the same pids."""
    namespace = "/proc/self/ns/pid"
    number = os.stat(namespace).st_ino if os.path.exists(namespace) else 0
    return b"\0optrace-%d-%d" % (number, os.getpid())


def _is_ours(server: _socket.socket) -> bool:
    """A program can close all its files, and then use the descriptor for one of its own."""
    try:
        name = server.getsockname()
    except OSError:
        return False
    return isinstance(name, bytes) and name.startswith(b"\0optrace-")


def _serve(server: _socket.socket) -> None:
    import _signal  # type: ignore[import-not-found]
    import time

    # The program's signals must reach its own threads.
    _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    while _is_ours(server):
        try:
            client = _socket.socket(fileno=server._accept()[0])  # type: ignore[attr-defined]
        except OSError:
            time.sleep(1)  # the process may be out of descriptors
            continue
        try:
            credentials = client.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
            if int.from_bytes(credentials[4:8], sys.byteorder) == os.geteuid():
                client.settimeout(_PATIENCE)
                _answer(client)
        except OSError:
            pass  # `optrace attach` has gone
        finally:
            client.close()
    server.detach()


def _answer(client: _socket.socket) -> None:
    """Each answer is a line, which is empty unless it is a refusal."""
    late = None
    try:
        variables = read_message(client.recv)
        _await_imports()
        tier = load_tier(variables["OPTRACE_RUNTIME"])
        tier.join(variables, is_attached=True)
        late = tier
        client.sendall(b"\n", _socket.MSG_NOSIGNAL)
        read_message(client.recv)
        late.begin()
    except Exception as error:
        if late is not None:
            late.leave()
        refusal = " ".join((str(error) or repr(error)).split())
    else:
        refusal = ""
    client.sendall(f"{refusal}\n".encode(errors="replace"), _socket.MSG_NOSIGNAL)


def _await_imports() -> None:
    """Hooks cannot be put on half a module."""
    import time

    def is_loading(name: str) -> bool:
        module = sys.modules.get(name) if name.partition(".")[0] in ("torch", "triton") else None
        spec = vars(module).get("__spec__") if type(module) is type(sys) else None
        return bool(getattr(spec, "_initializing", False))

    deadline = time.monotonic() + 60
    while any(map(is_loading, list(sys.modules))):
        if time.monotonic() > deadline:
            raise RuntimeError("it is still importing torch. Cure: try again later")
        time.sleep(0.1)


# `sys.remote_exec` runs this file as a script, with no name of its own.
if globals().get("__name__") != "_optrace_listener":
    listen(in_children=False)
