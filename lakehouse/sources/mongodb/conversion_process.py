"""A process that turns batches of BSON into JSON. It imports neither Arrow nor the models, to start fast."""

import pickle
import signal
import sys
from contextlib import suppress

from lakehouse.core.interpreter import tuned_for_bulk_work
from lakehouse.sources.mongodb.documents import as_json

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # It ends when its input does, and so with the process that started it.
    with tuned_for_bulk_work(), suppress(EOFError, pickle.UnpicklingError, BrokenPipeError):
        while True:
            pickle.dump(as_json(pickle.load(sys.stdin.buffer)), sys.stdout.buffer, protocol=5)
            sys.stdout.buffer.flush()
