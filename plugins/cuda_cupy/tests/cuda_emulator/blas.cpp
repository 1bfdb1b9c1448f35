// cuBLAS's general product, and cuBLASLt's with a bias, as their manuals define them: column-major,
// with the same refusals.

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "emulator.h"

namespace {

enum { INVALID_VALUE = 7, NOT_SUPPORTED = 15 };
enum { F32 = 0, F64 = 1, F16 = 2, BF16 = 14 };
enum { COMPUTE_32F = 68, COMPUTE_64F = 70, COMPUTE_TF32 = 77 };

struct Handle { Stream* stream; void* workspace; };

struct Matrices {
    const void* start;
    int type, leading;
    long long stride;

    size_t width() const { return type == F64 ? 8 : type == F32 ? 4 : 2; }
    char* at(long batch, long row, long column) const {
        return (char*)start + (batch * stride + column * leading + row) * width();
    }
    bool holds(long batches, long rows, long columns) const {
        const char* end = at(batches - 1, rows, columns - 1);
        return leading >= std::max(rows, 1l) && is_on_device(start, end - (char*)start);
    }
    double get(const char* place) const {
        if (type == BF16) return __builtin_bit_cast(float, (unsigned)*(unsigned short*)place << 16);
        if (type == F64) return *(double*)place;
        return type == F32 ? *(float*)place : (float)*(_Float16*)place;
    }
    void set(char* place, double value) const {
        const unsigned bits = __builtin_bit_cast(unsigned, (float)value);
        if (type == F64) *(double*)place = value;
        else if (type == F32) *(float*)place = value;
        else if (type == F16) *(_Float16*)place = (float)value;
        else *(short*)place = value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
    // One matrix, as `count` runs of `length` values: its columns if `by_column`, else its rows.
    std::vector<double> runs(long batch, long count, long length, bool by_column, bool tf32) const {
        std::vector<double> values;
        for (long run = 0; run < count; ++run)
            for (long step = 0; step < length; ++step) {
                const double value = get(by_column ? at(batch, step, run) : at(batch, run, step));
                const unsigned bits = __builtin_bit_cast(unsigned, (float)value);
                values.push_back(tf32 ? __builtin_bit_cast(float, bits & ~0x1fffu) : value);
            }
        return values;
    }
};

// c = times * a @ b + kept * c + bias, where a `bias` has an element for each row.
void multiply(Matrices a, bool transa, Matrices b, bool transb, Matrices c, long m, long n, long k,
              long batches, double times, double kept, bool tf32, const void* bias = nullptr) {
    for (long batch = 0; batch < batches; ++batch) {
        const auto rows = a.runs(batch, m, k, transa, tf32);
        const auto columns = b.runs(batch, n, k, !transb, tf32);
        for (long j = 0; j < n; ++j)
            for (long i = 0; i < m; ++i) {
                double sum = 0;
                for (long at = 0; at < k; ++at) sum += rows[i * k + at] * columns[j * k + at];
                char* place = c.at(batch, i, j);
                sum = times * sum + (kept ? kept * c.get(place) : 0);
                c.set(place, bias ? sum + c.get((char*)bias + i * c.width()) : sum);
            }
    }
}

enum { TRANSA = 3, TRANSB = 4, EPILOGUE = 7, BIAS_POINTER = 8, EPILOGUE_BIAS = 4 };
enum { MAX_WORKSPACE = 1, REDUCTION_SCHEMES = 3, ALIGNMENT_A = 5, ALIGNMENT_D = 8 };

struct Attributes {
    std::map<int, size_t> sizes, values;

    int set(int attribute, const void* value, size_t bytes) {
        if (!sizes.count(attribute) || sizes[attribute] != bytes) return INVALID_VALUE;
        return memcpy(&(values[attribute] = 0), value, bytes), 0;
    }
};
struct Product : Attributes { int compute, scale; };
struct MatrixLayout { int type; size_t rows, columns; long leading; };
// An algorithm here is what it relies on: the alignments of A, B, C, D and the bias, and workspace.
struct Algorithm { size_t alignments[5], workspace, unused[2]; };
struct Heuristic { Algorithm algorithm; size_t workspace; int state; float waves; int spare[4]; };

int validate(Product& product, MatrixLayout a, MatrixLayout b, MatrixLayout c, MatrixLayout d) {
    for (auto each : {a, b, c, d}) {
        if (each.leading < (long)each.rows) return INVALID_VALUE;
        if (each.type != a.type) return NOT_SUPPORTED;
    }
    if (product.values[TRANSA]) std::swap(a.rows, a.columns);
    if (product.values[TRANSB]) std::swap(b.rows, b.columns);
    for (auto each : {c, d})
        if (each.rows != a.rows || each.columns != b.columns) return INVALID_VALUE;
    if (a.columns != b.rows || c.leading != d.leading) return INVALID_VALUE;
    const bool computes = product.compute == COMPUTE_TF32 ? a.type == F32
                                                          : product.compute == COMPUTE_32F;
    const bool adds = product.values[EPILOGUE] == EPILOGUE_BIAS;
    return computes && adds && product.scale == F32 && a.type != F64 ? 0 : NOT_SUPPORTED;
}

}  // namespace

extern "C" {

long emulator_refuses_heuristic, emulator_refuses_multiply;  // the status to fail with

int cublasCreate_v2(Handle** handle) { return *handle = new Handle{}, 0; }
int cublasSetMathMode(Handle*, int) { return 0; }
int cublasSetStream_v2(Handle* handle, Stream* stream) { return *handle = {stream, nullptr}, 0; }
int cublasSetWorkspace_v2(Handle* handle, void* workspace, size_t bytes) {
    handle->workspace = workspace;
    return is_on_device(workspace, bytes) ? 0 : INVALID_VALUE;
}

int cublasGemmStridedBatchedEx(Handle* handle, int transa, int transb, int m, int n, int k,
                               const void* alpha, const void* A, int Atype, int lda,
                               long long strideA, const void* B, int Btype, int ldb,
                               long long strideB, const void* beta, void* C, int Ctype, int ldc,
                               long long strideC, int batches, int compute, int algorithm) {
    const Matrices a{A, Atype, lda, strideA}, b{B, Btype, ldb, strideB}, c{C, Ctype, ldc, strideC};
    const bool is_double = compute == COMPUTE_64F, tf32 = compute == COMPUTE_TF32;
    if (Atype != Btype || (Ctype != Atype && (Ctype != F32 || Atype == F64)) || algorithm != -1 ||
        is_double != (Atype == F64) || (tf32 ? Atype != F32 : !is_double && compute != COMPUTE_32F))
        return NOT_SUPPORTED;
    if (!handle->workspace || !a.holds(batches, transa ? k : m, transa ? m : k) ||
        !b.holds(batches, transb ? n : k, transb ? k : n) || !c.holds(batches, m, n))
        return INVALID_VALUE;
    const double times = is_double ? *(double*)alpha : *(float*)alpha;
    const double kept = is_double ? *(double*)beta : *(float*)beta;
    return enqueue(handle->stream,
                   [=] { multiply(a, transa, b, transb, c, m, n, k, batches, times, kept, tf32); });
}

int cublasGemmEx(Handle* handle, int transa, int transb, int m, int n, int k, const void* alpha,
                 const void* A, int Atype, int lda, const void* B, int Btype, int ldb,
                 const void* beta, void* C, int Ctype, int ldc, int compute, int algorithm) {
    return cublasGemmStridedBatchedEx(handle, transa, transb, m, n, k, alpha, A, Atype, lda, 0, B,
                                      Btype, ldb, 0, beta, C, Ctype, ldc, 0, 1, compute, algorithm);
}

int cublasLtCreate(Handle** handle) { return cublasCreate_v2(handle); }

int cublasLtMatmulDescCreate(Product** made, int compute, int scale) {
    const Attributes attributes{{{TRANSA, 4}, {TRANSB, 4}, {EPILOGUE, 4}, {BIAS_POINTER, 8}}};
    return *made = new Product{attributes, compute, scale}, 0;
}
int cublasLtMatmulDescSetAttribute(Product* product, int attribute, void* value, size_t bytes) {
    return product->set(attribute, value, bytes);
}
int cublasLtMatmulDescDestroy(Product* product) { return delete product, 0; }

int cublasLtMatrixLayoutCreate(MatrixLayout** made, int type, size_t rows, size_t cols, long ld) {
    return *made = new MatrixLayout{type, rows, cols, ld}, 0;
}
int cublasLtMatrixLayoutSetAttribute(MatrixLayout*, int, void*, size_t) { return NOT_SUPPORTED; }
int cublasLtMatrixLayoutDestroy(MatrixLayout* layout) { return delete layout, 0; }

int cublasLtMatmulPreferenceCreate(Attributes** made) {
    *made = new Attributes{{{MAX_WORKSPACE, 8}, {REDUCTION_SCHEMES, 4}}};
    for (int at = ALIGNMENT_A; at <= ALIGNMENT_D; ++at)
        (*made)->sizes[at] = 4, (*made)->values[at] = 256;
    return 0;
}
int cublasLtMatmulPreferenceSetAttribute(Attributes* all, int which, void* value, size_t bytes) {
    return all->set(which, value, bytes);
}
int cublasLtMatmulPreferenceDestroy(Attributes* preference) { return delete preference, 0; }

// It proposes an algorithm that relies on all that it was promised.
int cublasLtMatmulAlgoGetHeuristic(Handle*, Product* product, MatrixLayout* a, MatrixLayout* b,
                                   MatrixLayout* c, MatrixLayout* d, Attributes* preference,
                                   int wanted, Heuristic* results, int* count) {
    *count = 0;
    if (int status = wanted < 1 ? INVALID_VALUE : validate(*product, *a, *b, *c, *d))
        return status;
    if (emulator_refuses_heuristic) return emulator_refuses_heuristic;
    *results = {};
    for (int at = 0; at < 4; ++at)
        results->algorithm.alignments[at] = preference->values[ALIGNMENT_A + at];
    const size_t bias = product->values[BIAS_POINTER] | 256;
    results->algorithm.alignments[4] = bias & -bias;
    results->workspace = results->algorithm.workspace = preference->values[MAX_WORKSPACE];
    return *count = 1, 0;
}

int cublasLtMatmul(Handle*, Product* product, const float* alpha, const void* A, MatrixLayout* a,
                   const void* B, MatrixLayout* b, const float* beta, const void* C,
                   MatrixLayout* c, void* D, MatrixLayout* d, const Algorithm* algorithm,
                   void* workspace, size_t workspace_bytes, Stream* stream) {
    if (int status = validate(*product, *a, *b, *c, *d)) return status;
    if (emulator_refuses_multiply) return emulator_refuses_multiply;
    if (C != D) return NOT_SUPPORTED;
    const void* const bias = (void*)product->values[BIAS_POINTER];
    const void* const addresses[] = {A, B, C, D, bias};
    for (int at = 0; at < 5; ++at)
        if ((size_t)addresses[at] % algorithm->alignments[at]) return INVALID_VALUE;
    const Matrices left{A, a->type, (int)a->leading}, right{B, b->type, (int)b->leading};
    const Matrices out{D, d->type, (int)d->leading};
    if (!left.holds(1, a->rows, a->columns) || !right.holds(1, b->rows, b->columns) ||
        !out.holds(1, d->rows, d->columns) || !is_on_device(bias, d->rows * out.width()) ||
        (size_t)workspace % 256 || workspace_bytes < algorithm->workspace ||
        !is_on_device(workspace, workspace_bytes))
        return INVALID_VALUE;
    const bool transa = product->values[TRANSA], transb = product->values[TRANSB];
    const bool tf32 = product->compute == COMPUTE_TF32;
    const long m = d->rows, n = d->columns, k = transa ? a->rows : a->columns;
    const double times = *alpha, kept = *beta;
    return enqueue(stream, [=] {
        multiply(left, transa, right, transb, out, m, n, k, 1, times, kept, tf32, bias);
    });
}

}
