/* What only a real C program can show. The first argument names the situation. */
#define _POSIX_C_SOURCE 200809L
#include <ctorch_dlpack.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../examples/c/check.h"

#define REQUIRE(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), _exit(1)))

static ctorch_tensor *scalar(float value) { return matrix(&value, 1, 1); }

static ctorch_tensor *product(ctorch_tensor *first, ctorch_tensor *second) {
    ctorch_tensor *result;
    ctorch_arg args[] = {ctorch_arg_tensor(first), ctorch_arg_tensor(second)};
    check(ctorch_call("matmul", args, 2, &result, 1));
    return result;
}

/* Odd threads record gradients and even ones do not, and each has its own last error. */
static void *work(void *argument) {
    int number = *(int *)argument;
    bool records = number % 2, earlier;
    char name[32];
    snprintf(name, sizeof name, "missing_%d;", number);
    REQUIRE(!*ctorch_last_error());
    check(ctorch_set_grad_enabled(records, &earlier));
    REQUIRE(earlier && ctorch_call(name, NULL, 0, NULL, 0) == CTORCH_ERROR_ARGUMENT);
    for (int round = 0; round < 200; round++) {
        ctorch_tensor *x = scalar((float)(number + round)), *grad;
        check(ctorch_tensor_set_requires_grad(x, true));
        ctorch_tensor *square = product(x, x);
        bool recorded;
        check(ctorch_tensor_requires_grad(square, &recorded));
        REQUIRE(recorded == records && strstr(ctorch_last_error(), name));
        if (records) {
            check(ctorch_grad(square, NULL, 0, &x, 1, &grad));
            REQUIRE(item(grad) == 2.0f * (float)(number + round));
            check(ctorch_tensor_release(grad));
        }
        check(ctorch_tensor_release(x));
        check(ctorch_tensor_release(square));
    }
    return NULL;
}

static void *call_deleter(void *argument) {
    DLManagedTensorVersioned *managed = argument;
    managed->deleter(managed);
    return NULL;
}

static DLManagedTensorVersioned *exported(float value) {
    DLManagedTensorVersioned *managed;
    ctorch_tensor *tensor = scalar(value);
    check(ctorch_tensor_to_dlpack(tensor, 0, &managed));
    check(ctorch_tensor_release(tensor));
    return managed;
}

/* The threads race to start Python, and the one that wins ends before the next wave. */
static void threads(void) {
    pthread_t ids[8];
    int numbers[8];
    for (int wave = 0; wave < 2; wave++) {
        for (int i = 0; i < 8; i++) numbers[i] = i, pthread_create(&ids[i], NULL, work, &numbers[i]);
        for (int i = 0; i < 8; i++) pthread_join(ids[i], NULL);
    }
    size_t left;
    check(ctorch_handle_count(&left));
    REQUIRE(left == 0 && !*ctorch_last_error());
    pthread_create(&ids[0], NULL, call_deleter, exported(1));
    pthread_join(ids[0], NULL);
}

static ctorch_tensor *kept;
static DLManagedTensorVersioned *borrowed;
static ctorch_npu_model *model;
static ctorch_npu_request *requests[4];

static ctorch_tensor *ones(int64_t side) {
    ctorch_tensor *tensor;
    ctorch_arg sizes[] = {ctorch_arg_int(side), ctorch_arg_int(side)};
    check(ctorch_call("ones", sizes, 2, &tensor, 1));
    return tensor;
}

static void *compute_for_ever(void *unused) {
    for (;;) check(ctorch_tensor_release(product(kept, kept)));
    return unused;
}

static void last_handler(void) {
    REQUIRE(*(float *)borrowed->dl_tensor.data == 5);
    borrowed->deleter(borrowed);
    static float values[256 * 256];
    ctorch_tensor *square = product(kept, kept);
    REQUIRE(!ctorch_tensor_to_host(square, CTORCH_FLOAT32, values, sizeof values));
    REQUIRE(values[0] == 256 && !ctorch_tensor_release(square));
    ctorch_arg arg = ctorch_arg_tensor(kept); /* an op whose kernel was not needed until now */
    REQUIRE(!ctorch_call("tanh", &arg, 1, NULL, 0));
    puts("handled");
}

/* Registered before the first call, the handler runs after the libraries' own. */
static void exiting(void) {
    atexit(last_handler);
    kept = ones(256), borrowed = exported(5);
    check(ctorch_tensor_release(product(kept, kept)));
    pthread_t id;
    pthread_create(&id, NULL, compute_for_ever, NULL);
}

static void release_requests(void) {
    REQUIRE(ctorch_npu_request_infer(requests[0]) == CTORCH_ERROR_PYTHON);
    REQUIRE(!ctorch_npu_request_release(requests[0]) && !ctorch_npu_model_release(model));
    puts("handled");
}

static void exiting_in_flight(const char *path) {
    atexit(release_requests);
    check(ctorch_npu_model_create(path, "CPU", NULL, 0, &model));
    for (size_t i = 0; i < COUNT(requests); i++) {
        check(ctorch_npu_request_create(model, &requests[i]));
        check(ctorch_npu_request_set_input(requests[i], 0, ones(512), false));
        check(ctorch_npu_request_start_async(requests[i]));
    }
}

static void manners(void) {
    struct sigaction interrupt, pipe;
    signal(SIGINT, SIG_DFL), signal(SIGPIPE, SIG_DFL);
    REQUIRE(ctorch_api_version() == CTORCH_API_VERSION);
    check(ctorch_initialize());
    sigaction(SIGINT, NULL, &interrupt), sigaction(SIGPIPE, NULL, &pipe);
    REQUIRE(interrupt.sa_handler == SIG_DFL && pipe.sa_handler == SIG_DFL);
    REQUIRE(!strcmp(setlocale(LC_ALL, NULL), "C"));

    if (fork() == 0) _exit(ctorch_initialize());
    int status;
    wait(&status);
    REQUIRE(WEXITSTATUS(status) == CTORCH_ERROR_PYTHON && !ctorch_initialize());
}

static void count_deletion(DLManagedTensorVersioned *managed) { ++*(int *)managed->manager_ctx; }

static void unable_to_start(void) {
    int deleted = 0;
    DLManagedTensorVersioned lent = {.manager_ctx = &deleted, .deleter = count_deletion};
    REQUIRE(ctorch_initialize() == CTORCH_ERROR_PYTHON);
    REQUIRE(ctorch_tensor_from_dlpack(&lent, &kept) == CTORCH_ERROR_PYTHON && deleted == 1);
    puts(ctorch_last_error());
}

int main(int argc, char **argv) {
    REQUIRE(argc > 1);
    if (!strcmp(argv[1], "threads")) threads();
    else if (!strcmp(argv[1], "exiting")) exiting();
    else if (!strcmp(argv[1], "exiting_in_flight")) exiting_in_flight(argv[2]);
    else if (!strcmp(argv[1], "manners")) manners();
    else if (!strcmp(argv[1], "unable_to_start")) unable_to_start();
    else return 2;
}
