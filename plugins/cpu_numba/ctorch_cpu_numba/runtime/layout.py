"""Where Python and compiled code find each 64-bit word of the records that they share."""

LINE = 8  # words in a cache line
LINE_BYTES = 8 * LINE


class Job:
    """One bound kernel. Its sizes follow these words."""

    TASK, TASKS, UNITS, SCRATCH_BYTES, SCHEDULER, POOL, NONE, FLOAT, RECORDER, SIZES = range(10)


class Recorder:
    """The thread whose launches are diverted, and the Python function that takes their jobs."""

    THREAD, CALLBACK = range(2)


class Pool:
    """Words that different threads write are on different cache lines."""

    THREADS, TEAM, JOB, OPERANDS, SCRATCH, SCRATCH_BYTES, WORKERS, WORKER_CODE = range(LINE)
    TAKEN = LINE
    UNFINISHED = 2 * LINE
    WORKER_SLOTS = 3 * LINE


class WorkerSlot:
    """A line for each thread; the first is the caller's."""

    TASKS, ASLEEP, ALARM, NUMBER, THREAD = range(5)
