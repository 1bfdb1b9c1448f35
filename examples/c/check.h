/* What the examples share. */
#include <ctorch.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* End the program if a call failed. */
static inline void check(ctorch_status status) {
    if (status != CTORCH_OK) {
        fprintf(stderr, "%s\n", ctorch_last_error());
        exit(EXIT_FAILURE);
    }
}

/* A float32 matrix with a copy of `values`. */
static inline ctorch_tensor *matrix(const float *values, int64_t rows, int64_t columns) {
    int64_t shape[] = {rows, columns};
    size_t bytes = (size_t)(rows * columns) * sizeof *values;
    ctorch_tensor *tensor;
    check(ctorch_tensor_from_host(values, bytes, CTORCH_FLOAT32, shape, 2, "cpu", &tensor));
    return tensor;
}

/* The value of a float32 tensor of one element. */
static inline float item(ctorch_tensor *tensor) {
    float value;
    check(ctorch_tensor_to_host(tensor, CTORCH_FLOAT32, &value, sizeof value));
    return value;
}
