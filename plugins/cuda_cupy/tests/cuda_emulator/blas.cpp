// cuBLAS's general product as its manual defines it: column-major, with the same refusals.

#include <algorithm>
#include <cstring>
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

}  // namespace

extern "C" {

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
    return enqueue(handle->stream, [=] {
        for (long batch = 0; batch < batches; ++batch) {
            const auto rows = a.runs(batch, m, k, transa, tf32);
            const auto columns = b.runs(batch, n, k, !transb, tf32);
            for (long j = 0; j < n; ++j)
                for (long i = 0; i < m; ++i) {
                    double sum = 0;
                    for (long at = 0; at < k; ++at) sum += rows[i * k + at] * columns[j * k + at];
                    char* place = c.at(batch, i, j);
                    c.set(place, times * sum + (kept ? kept * c.get(place) : 0));
                }
        }
    });
}

int cublasGemmEx(Handle* handle, int transa, int transb, int m, int n, int k, const void* alpha,
                 const void* A, int Atype, int lda, const void* B, int Btype, int ldb,
                 const void* beta, void* C, int Ctype, int ldc, int compute, int algorithm) {
    return cublasGemmStridedBatchedEx(handle, transa, transb, m, n, k, alpha, A, Atype, lda, 0, B,
                                      Btype, ldb, 0, beta, C, Ctype, ldc, 0, 1, compute, algorithm);
}

}
