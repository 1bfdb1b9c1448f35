/* What cannot be Python: starting it, the error message, and DLPack's deleters.
 *
 * build.py defines PYTHON_EXECUTABLE and SOURCE_DIGEST before this text. After it come cffi's
 * `py_NAME` for each `ctorch_NAME` of the header, and a `ctorch_NAME` that calls it if usable().
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/syscall.h>

#pragma GCC visibility push(default)
#include "ctorch.h"
#pragma GCC visibility pop
#include "ctorch_dlpack.h"

#define MESSAGE_BYTES 2048

PyMODINIT_FUNC PyInit__ctorch_native(void);

static _Thread_local char last_error[MESSAGE_BYTES];
static char obstacle[MESSAGE_BYTES]; /* why Python cannot be used; empty if it can */

int32_t ctorch_api_version(void) { return CTORCH_API_VERSION; }

const char *ctorch_last_error(void) { return last_error; }

void ctorch_set_last_error(const char *message) {
    size_t length = message ? strnlen(message, MESSAGE_BYTES - 1) : 0;
    while (length && (message[length] & 0xC0) == 0x80) length--; /* cut between characters */
    if (length) memmove(last_error, message, length);
    last_error[length] = 0;
}

/* ---- Starting Python ---- */

static atomic_bool has_started;
static _Thread_local bool is_starter; /* whether this thread is inside start() */

static void fail_to_start(const char *cause) {
    snprintf(obstacle, sizeof obstacle,
             "cannot start ctorch in %s: %s. If that environment has moved or changed, build the "
             "library again with `ctorch build-c`",
             PYTHON_EXECUTABLE, cause ? cause : "unknown error");
}

static void refuse_child(void) {
    strcpy(obstacle, "a child of fork() cannot use ctorch once its parent has; fork before the "
                     "first call, or exec a new program");
}

/* NumPy and its kin look for Python's symbols globally, also where dlopen() loaded us locally. */
static void publish_python_symbols(void) {
    Dl_info library;
    if (dladdr((void *)Py_IsInitialized, &library))
        dlopen(library.dli_fname, RTLD_NOW | RTLD_GLOBAL | RTLD_NOLOAD);
}

/* The locale, the signals and the standard streams stay the program's. */
static PyStatus start_interpreter(void) {
    PyPreConfig early;
    PyPreConfig_InitPythonConfig(&early);
    early.configure_locale = 0;
    early.utf8_mode = 1;
    PyStatus status = Py_PreInitialize(&early);
    if (PyStatus_Exception(status)) return status;

    PyConfig config;
    PyConfig_InitPythonConfig(&config);
    config.install_signal_handlers = config.configure_c_stdio = config.buffered_stdio = 0;
    /* Python finds its virtual environment from this. */
    status = PyConfig_SetBytesString(&config, &config.program_name, PYTHON_EXECUTABLE);
    if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
    PyConfig_Clear(&config);
    return status;
}

static void connect_functions(bool is_embedded) {
    PyObject *native = PyInit__ctorch_native();
    PyObject *package = native ? PyImport_ImportModule("ctorch._capi.connection") : NULL;
    PyObject *done = package ? PyObject_CallMethod(package, "connect", "Osi", native,
                                                   SOURCE_DIGEST, is_embedded)
                             : NULL;
    if (!done) {
        PyObject *kind, *error, *trace;
        PyErr_Fetch(&kind, &error, &trace);
        PyObject *text = error ? PyObject_Str(error) : NULL;
        fail_to_start(text ? PyUnicode_AsUTF8(text) : NULL);
        PyErr_Clear();
        Py_XDECREF(text), Py_XDECREF(kind), Py_XDECREF(error), Py_XDECREF(trace);
    }
    Py_XDECREF(done), Py_XDECREF(package);
}

/* It is never finalized, so handles and deleters work in other threads and in exit handlers. */
static void start(void) {
    is_starter = true;
    has_started = true;
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        connect_functions(false);
        PyGILState_Release(state);
        return;
    }
    publish_python_symbols();
    PyStatus status = start_interpreter();
    if (PyStatus_Exception(status)) {
        fail_to_start(status.err_msg);
        return;
    }
    connect_functions(true);
    pthread_atfork(NULL, NULL, refuse_child);
    PyEval_SaveThread();
}

static bool usable(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    is_starter = false;
    if (!*obstacle && Py_IsInitialized()) return true;
    ctorch_set_last_error(*obstacle ? obstacle : "the program has shut its Python down");
    return false;
}

/* ---- Exit; see exiting.py ---- */

static ctorch_status py_prepare_for_exit(void), py_stop_other_threads(void);

static void prepare_for_exit(void) {
    if (has_started && !is_starter && usable()) py_prepare_for_exit();
}

static void register_exit_handler(void) { atexit(prepare_for_exit); }

extern int __cxa_thread_atexit_impl(void (*)(void *), void *, void *) __attribute__((weak));
extern void *__dso_handle;

static void on_main_exit(void *unused) { prepare_for_exit(); }

/* exit() runs its thread's destructors before any handler, even one that is being added now. */
__attribute__((constructor)) static void watch_main_thread(void) {
    if (__cxa_thread_atexit_impl && syscall(SYS_gettid) == getpid())
        __cxa_thread_atexit_impl(on_main_exit, NULL, &__dso_handle);
}

/* This runs after every exit handler, and before the destructors of the libraries that we loaded. */
__attribute__((destructor)) static void stop_other_threads(void) {
    if (has_started && !is_starter && usable()) py_stop_other_threads();
}

/* ---- DLPack ---- */

static void delete_versioned(DLManagedTensorVersioned *managed) {
    if (managed && managed->deleter) managed->deleter(managed);
}

static void delete_legacy(DLManagedTensor *managed) {
    if (managed && managed->deleter) managed->deleter(managed);
}
