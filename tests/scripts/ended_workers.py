"""Ends idle workers with SIGTERM right after their kernels, and prints how they exited.

The first argument is `cuda`, or the stand-in driver's path. With `busy`, one worker is ended in the
middle of its task. With `exiting`, one worker exits by itself. With `chained`, a library calls
its handler.
"""

import ctypes
import multiprocessing
import signal
import sys
import threading
import time

import torch


def task(finished, is_busy=False):
    if sys.argv[1] == "cuda":
        launch = torch.empty(4, device="cuda").sin_
    else:
        from fake_driver import driver

        def launch():
            driver.fake_launch(b"sin", 0)

    with torch.profiler.record_function("task"):
        for _ in range(10):
            launch()
        if is_busy:
            finished.release()
            time.sleep(60)
    finished.release()


def serve(*arguments):
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    task(*arguments)
    time.sleep(60)


def leave(finished):
    """Its other thread is there to get the signal."""
    threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
    task(finished)


def chain():
    """As a library would that calls the previous handler with nothing but the signal."""
    task(multiprocessing.Semaphore(0))
    libc, handler = ctypes.CDLL(None), ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_long)
    libc.signal.restype = handler
    libc.signal(signal.SIGTERM, None)(signal.SIGTERM, 8)


def end(workers, finished):
    for _ in workers:
        assert finished.acquire(timeout=100)
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.join()
    return [worker.exitcode for worker in workers]


def end_pool(method, count, is_busy=False):
    context = multiprocessing.get_context(method)
    finished = context.Semaphore(0)
    workers = [context.Process(target=serve, args=(finished, is_busy)) for _ in range(count)]
    for worker in workers:
        worker.start()
    return end(workers, finished)


def end_loader():
    """Its worker has torch's own handler, which exits with 0."""
    finished = multiprocessing.Semaphore(0)
    loader = torch.utils.data.DataLoader(
        [], num_workers=1, worker_init_fn=lambda _: task(finished), persistent_workers=True
    )
    return end(iter(loader)._workers, finished)


if __name__ == "__main__":
    multiprocessing.set_start_method("fork")
    if sys.argv[2:] == ["busy"]:
        end_pool("fork", 1, is_busy=True)
    elif sys.argv[2:] == ["exiting"]:
        worker = multiprocessing.Process(target=leave, args=(multiprocessing.Semaphore(0),))
        worker.start()
        worker.join()
        print(worker.exitcode)
    elif sys.argv[2:] == ["chained"]:
        worker = multiprocessing.Process(target=chain)
        worker.start()
        worker.join()
        print(worker.exitcode)
    else:
        torch.accelerator.is_available = lambda: False  # or the loader would start CUDA here
        print(end_pool("fork", 2), end_pool("spawn", 2), end_loader())
