"""Launches on the stand-in driver until standard input closes. Its second copy passes for torch."""

import ctypes
import select
import site
import sys

site.addsitedir(sys.argv[3])
driver, torch = map(ctypes.CDLL, sys.argv[1:3])
driver.fake_init()
print("ready", flush=True)
while not select.select([sys.stdin], [], [], 0.01)[0]:
    driver.fake_launch(b"kernel", 0)
print(driver.fake_is_tracing())
