"""Imports torch once, and forks the harness's processes that run without the profiler."""

from optrace_coverage import server, startup

if __name__ == "__main__":
    with startup.importing():
        import torch  # noqa: F401 - for the children

    server.run(server.next_child(startup.load_for_children))
