// What a kernel's source needs to compile for the host. It includes nothing, to compile quickly.

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static

struct Place { unsigned x, y, z; };
#pragma GCC visibility push(default)
extern "C" {
extern Place threadIdx, blockIdx, blockDim, gridDim;
void __syncthreads();
unsigned __shfl_xor_sync(unsigned mask, unsigned value, int gap);
unsigned __ballot_sync(unsigned mask, int vote);
void* memcpy(void*, const void*, unsigned long);
double host_erfinv(double);
float half_to_float(unsigned short);
unsigned short float_to_half(float);
}
#pragma GCC visibility pop

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}
template <class T> T atomicAdd(T* place, T value) { return (*place += value) - value; }
template <class T> void atomicMax(T* place, T value) { *place = *place < value ? value : *place; }
inline unsigned atomicCAS(unsigned* place, unsigned expected, unsigned value) {
    return __sync_val_compare_and_swap(place, expected, value);
}

#define UNARY(f) template <class T> T f(T x) { return __builtin_##f(x); }
#define BINARY(f) template <class T> T f(T x, T y) { return __builtin_##f(x, y); }
UNARY(sqrt) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(erf) UNARY(erfc) UNARY(fabs)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(atan2) BINARY(hypot) BINARY(pow) BINARY(fmod) BINARY(copysign)
template <class T> T rsqrt(T x) { return 1 / sqrt(x); }
template <class T> T erfinv(T x) { return host_erfinv(x); }
