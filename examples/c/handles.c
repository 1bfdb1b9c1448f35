/* Make and release 100,000 handles, and see that memory does not grow. */
#include "check.h"

static long resident_pages(void) {
    long size, resident;
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file || fscanf(file, "%ld %ld", &size, &resident) != 2) exit(EXIT_FAILURE);
    fclose(file);
    return resident;
}

static void churn(int handles) {
    for (int made = 0; made < handles; made += 2) {
        ctorch_tensor *x = matrix((float[]){1, 2, 3, 4}, 2, 2), *square;
        check(ctorch_tensor_set_requires_grad(x, true));
        ctorch_arg args[] = {ctorch_arg_tensor(x), ctorch_arg_tensor(x)};
        check(ctorch_call("mul", args, COUNT(args), &square, 1));
        check(ctorch_tensor_release(x));
        check(ctorch_tensor_release(square));
    }
}

int main(void) {
    churn(2000); /* Python starts, and fills its caches */
    long before = resident_pages();
    churn(100000);
    size_t left;
    check(ctorch_handle_count(&left));
    printf("%zu handles left, and memory grew by %ld pages\n", left, resident_pages() - before);

    ctorch_tensor *stale = matrix((float[]){0}, 1, 1);
    check(ctorch_tensor_release(stale));
    if (ctorch_tensor_release(stale) == CTORCH_ERROR_HANDLE) puts(ctorch_last_error());
}
