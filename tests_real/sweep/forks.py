"""Calls that leave this process as it was."""

import multiprocessing
import os
import random
import signal
import traceback


class Failed(Exception):
    """The call raised, died or ran out of time. ``kind`` is the name of the exception's class."""

    def __init__(self, kind, message):
        super().__init__(f"{kind}: {message}" if kind else message)
        self.kind, self.message = kind, message


def forked(function, *arguments, timeout=None):
    """With a timeout, the fork leads a process group, so that its own forks end with it."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    python_state = random.getstate()  # Python reseeds its generator in a forked child.
    if (pid := os.fork()) == 0:
        try:
            if timeout:
                os.setpgid(0, 0)
            random.setstate(python_state)
            sender.send((function(*arguments), None))
        except BaseException as error:
            if not timeout:  # A fork with a timeout keeps its own log.
                traceback.print_exc()
            kind, message = type(error).__name__, str(error)
            sender.send(
                (None, (error.kind, error.message) if kind == "Failed" else (kind, message))
            )
        finally:
            os._exit(0)
    sender.close()
    try:
        if not receiver.poll(timeout):
            raise Failed("", f"no result within {timeout:g} s")
        result, failure = receiver.recv()
    except EOFError:
        raise Failed("", "the process died") from None
    except BaseException:
        (os.killpg if timeout else os.kill)(pid, signal.SIGKILL)
        raise
    finally:
        receiver.close()
        os.waitpid(pid, 0)
    if failure:
        raise Failed(*failure)
    return result
