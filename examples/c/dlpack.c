/* Lend an array to ctorch, and borrow one from it, with no copy. */
#include <ctorch_dlpack.h>

#include "check.h"

static void on_return(DLManagedTensorVersioned *managed) {
    printf("ctorch is done with %s\n", (const char *)managed->manager_ctx);
}

int main(void) {
    float values[] = {1, 2, 3, 4, 5, 6};
    DLManagedTensorVersioned lent = {
        .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
        .manager_ctx = "our array",
        .deleter = on_return,
        .dl_tensor = {.data = values,
                      .device = {kDLCPU, 0},
                      .ndim = 2,
                      .dtype = {kDLFloat, 32, 1},
                      .shape = (int64_t[]){2, 3},
                      .strides = (int64_t[]){3, 1}},
    };
    ctorch_tensor *tensor, *transposed;
    check(ctorch_tensor_from_dlpack(&lent, &tensor));
    ctorch_arg args[] = {ctorch_arg_tensor(tensor), ctorch_arg_float(10)};
    check(ctorch_call("Tensor.mul_", args, COUNT(args), NULL, 0));
    printf("our array now ends with %g\n", values[5]);

    DLManagedTensorVersioned *borrowed;
    check(ctorch_call("t", args, 1, &transposed, 1));
    check(ctorch_tensor_to_dlpack(transposed, 0, &borrowed));
    check(ctorch_tensor_release(tensor));
    check(ctorch_tensor_release(transposed)); /* the descriptor keeps the memory alive */

    DLTensor view = borrowed->dl_tensor;
    float *data = (float *)((char *)view.data + view.byte_offset);
    printf("the transpose is %s, and has %g at [0, 1]\n", data == values ? "shared" : "a copy",
           data[view.strides[1]]);
    borrowed->deleter(borrowed);
}
