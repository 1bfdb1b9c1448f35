"""The positions of the 64-bit fields in the records that Python and compiled code share."""

LINE = 8  # words in a cache line
LINE_BYTES = 8 * LINE


class Job:
    """A job is a compiled kernel bound to its sizes, which start at the field SIZES."""

    TASK, TASKS, UNITS, SCRATCH_BYTES, SCHEDULER, POOL, NONE, FLOAT, RECORDER, SIZES = range(10)


class Recorder:
    """This record names the thread being recorded, and the callback that receives its jobs."""

    THREAD, CALLBACK = range(2)


class Pool:
    """This record is the pool's state. Fields that different threads write share no cache line."""

    THREADS, TEAM, JOB, OPERANDS, SCRATCH, SCRATCH_BYTES, WORKERS, WORKER_CODE = range(LINE)
    BUSY = LINE
    UNFINISHED = 2 * LINE
    WORKER_SLOTS = 3 * LINE


class WorkerSlot:
    """Each thread has one cache line of these fields. The first is the calling thread's."""

    TASKS, ASLEEP, WAKEUP, NUMBER = range(4)
