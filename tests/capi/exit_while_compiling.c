/* Returns from main while another thread is compiling kernels. */
#include <ctorch.h>
#include <pthread.h>
#include <stdatomic.h>

static ctorch_tensor *x;
static atomic_int calls;

static void *work(void *unused) {
    const char *names[] = {"tanh", "sigmoid", "log", "sqrt"};
    ctorch_arg arg = ctorch_arg_tensor(x);
    for (;;) ctorch_call(names[calls++ % 4], &arg, 1, NULL, 0);
    return unused;
}

int main(void) {
    ctorch_arg shape = ctorch_arg_ints((int64_t[]){64, 64}, 2);
    pthread_t thread;
    if (ctorch_call("ones", &shape, 1, &x, 1) || pthread_create(&thread, NULL, work, NULL)) return 2;
    while (calls < 2) continue;
    return 0;
}
