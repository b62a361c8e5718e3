"""The entry point: parses, runs one command, and turns a failure into one line."""

import contextlib
import importlib
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import NoReturn


def main(argv: Sequence[str] | None = None) -> int:
    """Runs `avgbound`. Returns 0 on success and 1 on failure; bad usage exits with 2."""
    with _exit_on_interrupt(restore=argv is not None):
        return _run(argv)


@contextlib.contextmanager
def _exit_on_interrupt(*, restore: bool) -> Iterator[None]:
    """Makes Ctrl-C end the process with 130, until the command begins to save its result.

    A `KeyboardInterrupt` would not do: Python discards one that is raised in a garbage
    collector's callback, which JAX installs. Once saving has begun the command is left to finish,
    so that 130 always means that no file was touched.
    """
    usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not usual or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, _exit_interrupted)
    from avgbound_jax._support import BEFORE_REPLACING

    BEFORE_REPLACING.append(lambda: signal.signal(signal.SIGINT, signal.SIG_IGN))
    try:
        yield
    finally:
        BEFORE_REPLACING.pop()
        # While Python shuts down, a handler of ours would no longer run.
        signal.signal(signal.SIGINT, signal.default_int_handler if restore else signal.SIG_IGN)


def _exit_interrupted(*_: object) -> NoReturn:
    with contextlib.suppress(OSError):
        os.write(2, b"avgbound: error: interrupted\n")
    os._exit(130)


def _run(argv: Sequence[str] | None) -> int:
    # Each import waits for its turn, so that Ctrl-C is handled from the start, and --help and a
    # usage error load no numerical library.
    from avgbound_jax._cli.parser import build_parser
    from avgbound_jax._doubts import worded_for
    from avgbound_jax._support import MissingExtraError

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    args = build_parser().parse_args(argv)
    try:
        module = "demo" if args.command == "demo" else "commands"
        with worded_for("command"):
            getattr(importlib.import_module(f"avgbound_jax._cli.{module}"), args.command)(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except MemoryError:
        return _fail("out of memory: use fewer rows or voters")
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (MissingExtraError, TypeError, ValueError) as error:
        return _fail(str(error))
    return 0


def _fail(message: str, status: int = 1) -> int:
    from avgbound_jax._text import printable

    print(f"avgbound: error: {printable(message)}", file=sys.stderr)
    return status
