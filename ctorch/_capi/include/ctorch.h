/* ctorch's C17 interface. `ctorch build-c` builds the library and prints the compiler flags.
 *
 * THE LIBRARY EMBEDS PYTHON. The first call starts the interpreter of the environment that built
 * it, which must stay in place. A process that runs that Python already keeps its own.
 *
 * Status    A call returns CTORCH_OK, or an error whose text is in ctorch_last_error(). Results
 *           come last among the parameters, and a call that fails leaves them as they were.
 * Handles   Each handle that a call gives you is yours to release, once. Releasing one never
 *           harms another, such as a view or an optimizer. A handle is no address and is never
 *           reused, so one that is NULL, released or of another kind is CTORCH_ERROR_HANDLE.
 * Buffers   A result of varying length takes a buffer and its capacity, in elements, and then
 *           `length`, which may be NULL. That gets the capacity needed, even if the buffer is too
 *           short (CTORCH_ERROR_BUFFER). For text it counts the final zero.
 * Pointers  None may be NULL, except an array of no elements and where a comment says so. None is
 *           kept after the call, except where a comment says so. Text is UTF-8.
 * Threads   Any thread may call, and use any handle. Do not write to a tensor that another thread
 *           is using. A child of fork() cannot call, if its parent has.
 * Exit      Nothing has to be released. Exit handlers may call, except to run NPU models.
 */
#ifndef CTORCH_H
#define CTORCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Later versions only add to this file. */
#define CTORCH_API_VERSION 1

typedef int32_t ctorch_status;
enum {
    CTORCH_OK = 0,
    CTORCH_ERROR_PYTHON = 1,    /* the embedded Python cannot start, or cannot be used */
    CTORCH_ERROR_HANDLE = 2,    /* a handle is NULL, released or of another kind */
    CTORCH_ERROR_ARGUMENT = 3,  /* a NULL pointer, an unknown name, a wrong type or value */
    CTORCH_ERROR_BUFFER = 4,    /* a buffer is too short */
    CTORCH_ERROR_OPERATION = 5, /* anything else, such as shapes that do not fit each other */
    CTORCH_ERROR_DEVICE = 6,    /* a device is not available */
    CTORCH_ERROR_MEMORY = 7,
    CTORCH_ERROR_FILE = 8,      /* the system refused to read or write a file */
    CTORCH_ERROR_CALLBACK = 9,  /* one of your callbacks failed */
    CTORCH_ERROR_CANCELLED = 10
};

typedef int32_t ctorch_dtype;
enum {
    CTORCH_BOOL = 1,
    CTORCH_UINT8 = 2,
    CTORCH_INT8 = 3,
    CTORCH_INT16 = 4,
    CTORCH_INT32 = 5,
    CTORCH_INT64 = 6,
    CTORCH_FLOAT16 = 7,
    CTORCH_BFLOAT16 = 8,
    CTORCH_FLOAT32 = 9,
    CTORCH_FLOAT64 = 10
};

typedef struct ctorch_tensor ctorch_tensor;
typedef struct ctorch_optimizer ctorch_optimizer;
typedef struct ctorch_npu_model ctorch_npu_model;
typedef struct ctorch_npu_request ctorch_npu_request;

/* ---- The library ---- */

/* The CTORCH_API_VERSION that the library was built with. */
int32_t ctorch_api_version(void);
/* The message of this thread's last failed call, or "". The next failure overwrites it. */
const char *ctorch_last_error(void);
/* For a callback that fails: set this thread's message. */
void ctorch_set_last_error(const char *message);
/* Start Python now, rather than in the first call that needs it. There is nothing to shut down. */
ctorch_status ctorch_initialize(void);
/* How many handles of any kind have not been released. */
ctorch_status ctorch_handle_count(size_t *count);

/* ---- Devices, named as in Python: "cpu", "cuda", "cuda:1" ---- */

/* How many devices of a type work here; 0 with no plugin or no driver. */
ctorch_status ctorch_device_count(const char *type, size_t *count);
/* Wait for the work queued on a device. */
ctorch_status ctorch_device_synchronize(const char *device);
/* The stream that ctorch queues its work on, as DLPack numbers it; 0 if the device has none. */
ctorch_status ctorch_device_stream(const char *device, int64_t *stream);

/* ---- Tensors ---- */

/* A tensor with a copy of the `bytes` at `data`, which must be all its elements in C order. */
ctorch_status ctorch_tensor_from_host(const void *data, size_t bytes, ctorch_dtype dtype,
                                      const int64_t *shape, size_t ndim, const char *device,
                                      ctorch_tensor **tensor);
/* Copy the elements, which must be of `dtype`, in C order to a buffer of at least their size. */
ctorch_status ctorch_tensor_to_host(ctorch_tensor *tensor, ctorch_dtype dtype, void *data,
                                    size_t bytes);
/* The tensor on `device`: itself if it is there already, and otherwise a copy. */
ctorch_status ctorch_tensor_to_device(ctorch_tensor *tensor, const char *device,
                                      ctorch_tensor **moved);
ctorch_status ctorch_tensor_dtype(ctorch_tensor *tensor, ctorch_dtype *dtype);
ctorch_status ctorch_tensor_shape(ctorch_tensor *tensor, int64_t *shape, size_t capacity,
                                  size_t *length);
ctorch_status ctorch_tensor_device(ctorch_tensor *tensor, char *device, size_t capacity,
                                   size_t *length);
/* A further handle to the same tensor. */
ctorch_status ctorch_tensor_retain(ctorch_tensor *tensor, ctorch_tensor **handle);
ctorch_status ctorch_tensor_release(ctorch_tensor *tensor);

/* ---- Ops ---- */

enum {
    CTORCH_ARG_NONE = 0,
    CTORCH_ARG_BOOL = 1,
    CTORCH_ARG_INT = 2,
    CTORCH_ARG_FLOAT = 3,
    CTORCH_ARG_STRING = 4,
    CTORCH_ARG_DTYPE = 5,
    CTORCH_ARG_TENSOR = 6,
    CTORCH_ARG_INTS = 7,
    CTORCH_ARG_LIST = 8
};

/* One argument. The ctorch_arg_ functions at the end of this file make them. */
typedef struct ctorch_arg {
    int32_t kind;
    const char *name;    /* the keyword, or NULL to pass it by position */
    int64_t integer;     /* BOOL, INT, DTYPE; the length of INTS and LIST */
    double real;         /* FLOAT */
    const void *pointer; /* STRING, TENSOR, INTS, LIST */
} ctorch_arg;

/* Call what Python names `ctorch.<name>`: "matmul", "nn.functional.conv2d", "Tensor.add_".
 * `result_count` is the number of results, or 0 to drop them; it is checked after the op has run.
 * A number comes back as a tensor of no dimensions, and None as NULL. */
ctorch_status ctorch_call(const char *name, const ctorch_arg *args, size_t arg_count,
                          ctorch_tensor **results, size_t result_count);

/* ---- Gradients ---- */

/* Whether this thread's ops are recorded. Each starts with true. `earlier` may be NULL. */
ctorch_status ctorch_set_grad_enabled(bool enabled, bool *earlier);
ctorch_status ctorch_tensor_set_requires_grad(ctorch_tensor *tensor, bool requires_grad);
ctorch_status ctorch_tensor_requires_grad(ctorch_tensor *tensor, bool *requires_grad);
/* The gradient that backward passes have added up, or NULL if there is none. */
ctorch_status ctorch_tensor_grad(ctorch_tensor *tensor, ctorch_tensor **grad);

/* Flags for the next two. */
enum {
    CTORCH_RETAIN_GRAPH = 1, /* allow another pass */
    CTORCH_CREATE_GRAPH = 2  /* that, and record this pass, for higher derivatives */
};
/* Add the gradients of `output` to its leaves'. `seed` may be NULL if it has one element. */
ctorch_status ctorch_backward(ctorch_tensor *output, ctorch_tensor *seed, uint32_t flags);
/* Give the gradient for each input instead, or NULL for one that `output` does not depend on. */
ctorch_status ctorch_grad(ctorch_tensor *output, ctorch_tensor *seed, uint32_t flags,
                          ctorch_tensor *const *inputs, size_t count, ctorch_tensor **grads);

/* The handles that a callback is given are lent until it returns: do not release them. Those that
 * it stores as results pass to the library, even if it fails. A gradient may be left NULL. */
typedef ctorch_status (*ctorch_forward_fn)(void *user, ctorch_tensor *const *inputs,
                                           ctorch_tensor **outputs);
typedef ctorch_status (*ctorch_backward_fn)(void *user, ctorch_tensor *const *inputs,
                                            ctorch_tensor *const *outputs,
                                            ctorch_tensor *const *output_grads,
                                            ctorch_tensor **input_grads);
typedef void (*ctorch_release_fn)(void *user);

/* Run `forward` now, and record `backward` as its gradient. `user` may be NULL, and is kept.
 * `release_user`, unless NULL, is called once when it is no longer needed, also after any error
 * but CTORCH_ERROR_PYTHON. */
ctorch_status ctorch_custom_vjp(ctorch_forward_fn forward, ctorch_backward_fn backward, void *user,
                                ctorch_release_fn release_user, ctorch_tensor *const *inputs,
                                size_t input_count, ctorch_tensor **outputs, size_t output_count);

/* ---- Optimizers ---- */

/* `name` is a class of ctorch.optim, such as "SGD" or "AdamW", and `options` are its keywords. */
ctorch_status ctorch_optimizer_create(const char *name, ctorch_tensor *const *parameters,
                                      size_t parameter_count, const ctorch_arg *options,
                                      size_t option_count, ctorch_optimizer **optimizer);
/* Change named options, such as "lr", between steps. */
ctorch_status ctorch_optimizer_set_options(ctorch_optimizer *optimizer, const ctorch_arg *options,
                                           size_t option_count);
ctorch_status ctorch_optimizer_zero_grad(ctorch_optimizer *optimizer);
ctorch_status ctorch_optimizer_step(ctorch_optimizer *optimizer);
/* The file holds the optimizer's state dict: its options and moments, but not the parameters. */
ctorch_status ctorch_optimizer_save(ctorch_optimizer *optimizer, const char *path);
ctorch_status ctorch_optimizer_load(ctorch_optimizer *optimizer, const char *path);
ctorch_status ctorch_optimizer_release(ctorch_optimizer *optimizer);

/* ---- Files, as Python's ctorch.save and ctorch.load write and read them ---- */

/* Write tensors by name, atomically. For a file of one bare tensor, `names` is NULL. */
ctorch_status ctorch_save(const char *path, const char *const *names, ctorch_tensor *const *tensors,
                          size_t count);
/* Read the named tensors to `device`, or if that is NULL to where they were. No code runs. */
ctorch_status ctorch_load(const char *path, const char *device, const char *const *names,
                          size_t count, ctorch_tensor **tensors);

/* ---- DLPack: sharing memory. Include dlpack.h, or ctorch_dlpack.h, for the structures ---- */

struct DLManagedTensorVersioned;
struct DLManagedTensor;

/* A descriptor of the tensor's memory, without its gradient; call its deleter when you are done.
 * `stream` is where you will use it, as DLPack numbers streams; 0 is the default, or none. */
ctorch_status ctorch_tensor_to_dlpack(ctorch_tensor *tensor, int64_t stream,
                                      struct DLManagedTensorVersioned **managed);
/* A tensor on the descriptor's memory, which must be ready for ctorch_device_stream. The library
 * calls the deleter once: when the memory is no longer needed, or on any error. */
ctorch_status ctorch_tensor_from_dlpack(struct DLManagedTensorVersioned *managed,
                                        ctorch_tensor **tensor);
/* The same for descriptors from before DLPack 1.0, which cannot say that memory is read-only. */
ctorch_status ctorch_tensor_to_dlpack_legacy(ctorch_tensor *tensor, int64_t stream,
                                             struct DLManagedTensor **managed);
ctorch_status ctorch_tensor_from_dlpack_legacy(struct DLManagedTensor *managed,
                                               ctorch_tensor **tensor);

/* ---- NPU: ctorch.npu.CompiledModel and its requests ---- */

typedef int32_t ctorch_npu_side;
enum { CTORCH_NPU_INPUT = 0, CTORCH_NPU_OUTPUT = 1 };

/* Compile an ONNX or IR file for "NPU", "CPU" or "GPU". The options are CompiledModel's keywords:
 * "performance", "cache_dir", and lists for "input_shapes" and "properties". */
ctorch_status ctorch_npu_model_create(const char *path, const char *device,
                                      const ctorch_arg *options, size_t option_count,
                                      ctorch_npu_model **model);
ctorch_status ctorch_npu_model_optimal_request_count(ctorch_npu_model *model, size_t *count);
ctorch_status ctorch_npu_model_port_count(ctorch_npu_model *model, ctorch_npu_side side,
                                          size_t *count);
ctorch_status ctorch_npu_model_port_index(ctorch_npu_model *model, ctorch_npu_side side,
                                          const char *name, size_t *port);
ctorch_status ctorch_npu_model_port_name(ctorch_npu_model *model, ctorch_npu_side side, size_t port,
                                         char *name, size_t capacity, size_t *length);
ctorch_status ctorch_npu_model_port_dtype(ctorch_npu_model *model, ctorch_npu_side side,
                                          size_t port, ctorch_dtype *dtype);
/* A size that depends on the data is -1. */
ctorch_status ctorch_npu_model_port_shape(ctorch_npu_model *model, ctorch_npu_side side,
                                          size_t port, int64_t *shape, size_t capacity,
                                          size_t *length);
ctorch_status ctorch_npu_model_release(ctorch_npu_model *model);

/* A request runs one inference at a time; make several to work in parallel. */
ctorch_status ctorch_npu_request_create(ctorch_npu_model *model, ctorch_npu_request **request);
/* Without `copy`, every run reads the tensor's own memory, which is kept alive. */
ctorch_status ctorch_npu_request_set_input(ctorch_npu_request *request, size_t port,
                                           ctorch_tensor *tensor, bool copy);
/* Have every run write an output straight to `destination`, which is kept alive. NULL ends that. */
ctorch_status ctorch_npu_request_set_output(ctorch_npu_request *request, size_t port,
                                            ctorch_tensor *destination);
ctorch_status ctorch_npu_request_infer(ctorch_npu_request *request);
ctorch_status ctorch_npu_request_start_async(ctorch_npu_request *request);
/* Wait up to `seconds`: 0 only asks, and a negative number sets no limit. `ready` may then be
 * NULL. The status is the inference's own, once it has ended. */
ctorch_status ctorch_npu_request_wait(ctorch_npu_request *request, double seconds, bool *ready);
/* Stop the inference, if one is running. */
ctorch_status ctorch_npu_request_cancel(ctorch_npu_request *request);
/* A CPU tensor that later runs leave alone. */
ctorch_status ctorch_npu_request_output(ctorch_npu_request *request, size_t port,
                                        ctorch_tensor **tensor);
ctorch_status ctorch_npu_request_output_into(ctorch_npu_request *request, size_t port,
                                             ctorch_tensor *destination);
ctorch_status ctorch_npu_request_reset_state(ctorch_npu_request *request);
/* This cancels an inference that is still running. */
ctorch_status ctorch_npu_request_release(ctorch_npu_request *request);

/* ---- Making arguments. They point to your strings and arrays, and own nothing ---- */

static inline ctorch_arg ctorch_arg_none(void) {
    ctorch_arg arg = {CTORCH_ARG_NONE, NULL, 0, 0, NULL};
    return arg;
}
static inline ctorch_arg ctorch_arg_bool(bool value) {
    ctorch_arg arg = {CTORCH_ARG_BOOL, NULL, value, 0, NULL};
    return arg;
}
static inline ctorch_arg ctorch_arg_int(int64_t value) {
    ctorch_arg arg = {CTORCH_ARG_INT, NULL, value, 0, NULL};
    return arg;
}
static inline ctorch_arg ctorch_arg_float(double value) {
    ctorch_arg arg = {CTORCH_ARG_FLOAT, NULL, 0, value, NULL};
    return arg;
}
/* Also a device. */
static inline ctorch_arg ctorch_arg_string(const char *value) {
    ctorch_arg arg = {CTORCH_ARG_STRING, NULL, 0, 0, value};
    return arg;
}
static inline ctorch_arg ctorch_arg_dtype(ctorch_dtype value) {
    ctorch_arg arg = {CTORCH_ARG_DTYPE, NULL, value, 0, NULL};
    return arg;
}
static inline ctorch_arg ctorch_arg_tensor(ctorch_tensor *value) {
    ctorch_arg arg = {CTORCH_ARG_TENSOR, NULL, 0, 0, value};
    return arg;
}
/* A shape, or several dimensions. */
static inline ctorch_arg ctorch_arg_ints(const int64_t *values, size_t count) {
    ctorch_arg arg = {CTORCH_ARG_INTS, NULL, (int64_t)count, 0, values};
    return arg;
}
/* A tuple; a dict if the items are named. */
static inline ctorch_arg ctorch_arg_list(const ctorch_arg *items, size_t count) {
    ctorch_arg arg = {CTORCH_ARG_LIST, NULL, (int64_t)count, 0, items};
    return arg;
}
static inline ctorch_arg ctorch_arg_named(const char *name, ctorch_arg arg) {
    arg.name = name;
    return arg;
}

#ifdef __cplusplus
}
#endif
#endif
