"""Runs a command as a container's or a service's first process: `python init.py COMMAND...`.

When a worker is killed, its sentinel closes its session, so that peers take over at once. Docker,
tini and systemd end the sentinel in the instant that the first process ends. So this one passes
signals on, reaps orphans, and outlives the command until they have gone.
"""

import ctypes
import os
import signal
import sys
import time

LINGER = 5
PR_SET_CHILD_SUBREAPER = 36
SI_KERNEL = 0x80
SIGNALS = {signal.SIGCHLD, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}


def main(command):
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        child = os.posix_spawnp(command[0], command, os.environ, setsigmask=())
    except OSError as error:
        sys.exit(f"Cannot run {command[0]}: {error.strerror}")
    ended = {}
    while reap(ended) and child not in ended:
        ended.clear()
        received = signal.sigwaitinfo(SIGNALS)
        # A terminal's Ctrl-C has reached the child already, and a second would force its exit.
        if received.si_signo != signal.SIGCHLD and received.si_code != SI_KERNEL:
            os.kill(child, received.si_signo)
    deadline = time.monotonic() + LINGER
    while reap({}) and (left := deadline - time.monotonic()) > 0:
        signal.sigtimedwait({signal.SIGCHLD}, left)
    code = os.waitstatus_to_exitcode(ended[child])
    return code if code >= 0 else 128 - code


def reap(ended):
    """Notes the status of each child that has ended, and returns whether any is left."""
    try:
        while (found := os.waitpid(-1, os.WNOHANG))[0]:
            ended[found[0]] = found[1]
    except ChildProcessError:
        return False
    return True


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
