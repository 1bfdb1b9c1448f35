/* Learn y = 2x + 1.
 *
 *     cc -std=c17 examples/c/regression.c $(ctorch build-c) -o regression && ./regression
 */
#include "check.h"

int main(void) {
    ctorch_tensor *x = matrix((float[]){-2, -1, 0, 1, 2}, 5, 1);
    ctorch_tensor *y = matrix((float[]){-3, -1, 1, 3, 5}, 5, 1);
    ctorch_tensor *weight = matrix((float[]){0}, 1, 1), *bias = matrix((float[]){0}, 1, 1);
    check(ctorch_tensor_set_requires_grad(weight, true));
    check(ctorch_tensor_set_requires_grad(bias, true));

    ctorch_tensor *parameters[] = {weight, bias};
    ctorch_arg rate = ctorch_arg_named("lr", ctorch_arg_float(0.1));
    ctorch_optimizer *optimizer;
    check(ctorch_optimizer_create("SGD", parameters, COUNT(parameters), &rate, 1, &optimizer));

    for (int step = 0; step < 100; step++) {
        ctorch_tensor *predicted, *loss;
        ctorch_arg line[] = {ctorch_arg_tensor(bias), ctorch_arg_tensor(x),
                             ctorch_arg_tensor(weight)};
        check(ctorch_call("addmm", line, COUNT(line), &predicted, 1));
        ctorch_arg pair[] = {ctorch_arg_tensor(predicted), ctorch_arg_tensor(y)};
        check(ctorch_call("nn.functional.mse_loss", pair, COUNT(pair), &loss, 1));
        if (step < 2) printf("step %d: loss %.2f\n", step, item(loss));

        check(ctorch_optimizer_zero_grad(optimizer));
        check(ctorch_backward(loss, NULL, 0));
        check(ctorch_optimizer_step(optimizer));
        check(ctorch_tensor_release(predicted));
        check(ctorch_tensor_release(loss));
    }
    printf("y = %.3f x + %.3f\n", item(weight), item(bias));

    check(ctorch_optimizer_release(optimizer));
    ctorch_tensor *tensors[] = {x, y, weight, bias};
    for (size_t i = 0; i < COUNT(tensors); i++) check(ctorch_tensor_release(tensors[i]));
}
