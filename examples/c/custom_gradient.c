/* Round in the forward pass, and let a scaled gradient straight through. */
#include "check.h"

static ctorch_status forward(void *user, ctorch_tensor *const *inputs, ctorch_tensor **outputs) {
    (void)user;
    ctorch_arg input = ctorch_arg_tensor(inputs[0]);
    return ctorch_call("round", &input, 1, outputs, 1);
}

static ctorch_status backward(void *user, ctorch_tensor *const *inputs,
                              ctorch_tensor *const *outputs, ctorch_tensor *const *output_grads,
                              ctorch_tensor **input_grads) {
    (void)inputs, (void)outputs;
    ctorch_arg args[] = {ctorch_arg_tensor(output_grads[0]), ctorch_arg_float(*(double *)user)};
    return ctorch_call("mul", args, COUNT(args), input_grads, 1);
}

int main(void) {
    double slope = 0.5;
    ctorch_tensor *x = matrix((float[]){2.7f}, 1, 1), *rounded, *grad;
    check(ctorch_tensor_set_requires_grad(x, true));
    check(ctorch_custom_vjp(forward, backward, &slope, NULL, &x, 1, &rounded, 1));
    check(ctorch_grad(rounded, NULL, 0, &x, 1, &grad));
    printf("round(2.7) = %g, with slope %g\n", item(rounded), item(grad));

    ctorch_tensor *tensors[] = {x, rounded, grad};
    for (size_t i = 0; i < COUNT(tensors); i++) check(ctorch_tensor_release(tensors[i]));
}
