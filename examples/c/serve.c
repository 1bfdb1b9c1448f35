/* Run an ONNX model of one float32 input on ones:  ./serve MODEL [NPU | CPU | GPU] */
#include "check.h"

int main(int argc, char **argv) {
    if (argc < 2) {
        fprintf(stderr, "usage: %s MODEL [DEVICE]\n", argv[0]);
        return EXIT_FAILURE;
    }
    ctorch_npu_model *model;
    ctorch_arg hint = ctorch_arg_named("performance", ctorch_arg_string("latency"));
    check(ctorch_npu_model_create(argv[1], argc > 2 ? argv[2] : "NPU", &hint, 1, &model));

    int64_t shape[8];
    size_t ndim;
    ctorch_tensor *input, *output, *total;
    check(ctorch_npu_model_port_shape(model, CTORCH_NPU_INPUT, 0, shape, COUNT(shape), &ndim));
    ctorch_arg size = ctorch_arg_ints(shape, ndim);
    check(ctorch_call("ones", &size, 1, &input, 1));

    ctorch_npu_request *request;
    check(ctorch_npu_request_create(model, &request));
    check(ctorch_npu_request_set_input(request, 0, input, true));
    check(ctorch_npu_request_start_async(request)); /* other work can go on here */
    check(ctorch_npu_request_wait(request, -1, NULL));
    check(ctorch_npu_request_output(request, 0, &output));

    char name[64];
    check(ctorch_npu_model_port_name(model, CTORCH_NPU_OUTPUT, 0, name, COUNT(name), NULL));
    ctorch_arg summed = ctorch_arg_tensor(output);
    check(ctorch_call("sum", &summed, 1, &total, 1));
    printf("%s sums to %g\n", name, item(total));

    ctorch_tensor *tensors[] = {input, output, total};
    for (size_t i = 0; i < COUNT(tensors); i++) check(ctorch_tensor_release(tensors[i]));
    check(ctorch_npu_request_release(request));
    check(ctorch_npu_model_release(model));
}
