/* Compiles models for an Intel NPU that is not present, through OpenVINO's C API on Windows.
 *
 * usage: npu_compiler.exe PLATFORM MODEL...
 * Prints one line for each model, in order: "compiled", or "refused: " and the reason.
 */
#include <stdio.h>
#include <windows.h>

typedef int (*Function)();

static HMODULE library;

static void *find(const char *name) { return (void *)GetProcAddress(library, name); }

static void print_refusal(void) {
    const char *(*last_error)(void) = find("ov_get_last_err_msg");
    fputs("\nrefused: ", stdout);
    for (const char *each = last_error(); each && *each; each++)
        putchar(*each == '\n' || *each == '\r' ? ' ' : *each);
    putchar('\n');
}

int main(int argc, char **argv) {
    SetErrorMode(SEM_NOGPFAULTERRORBOX | SEM_FAILCRITICALERRORS);
    library = LoadLibraryA("openvino_c.dll");
    void *core;
    if (!library || ((Function)find("ov_core_create"))(&core)) {
        fputs("cannot start OpenVINO\n", stderr);
        return 2;
    }
    puts("ready");
    fflush(stdout);
    Function read = find("ov_core_read_model"), compile = find("ov_core_compile_model");
    for (int position = 2; position < argc; position++) {
        void *model = NULL, *compiled = NULL;
        if (read(core, argv[position], NULL, &model)
            || compile(core, model, "NPU", (size_t)6, &compiled, "NPU_PLATFORM", argv[1],
                       "NPU_COMPILER_TYPE", "PLUGIN", "NPU_DEFER_WEIGHTS_LOAD", "YES")) {
            print_refusal();
        } else {
            puts("\ncompiled");
            ((Function)find("ov_compiled_model_free"))(compiled);
        }
        if (model) ((Function)find("ov_model_free"))(model);
        fflush(stdout);
    }
    TerminateProcess(GetCurrentProcess(), 0); /* OpenVINO's own shutdown is not under test */
}
