// Element types. A kernel computes in `Wide<T>`, which is float for the half types.

#define INLINE __device__ __forceinline__

struct Half { unsigned short bits; };
struct BFloat { unsigned short bits; };

#ifdef __CUDACC_RTC__
INLINE float half_to_float(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}
INLINE unsigned short float_to_half(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

INLINE float infinity() { return __uint_as_float(0x7f800000u); }

template <class T> INLINE T widen(T value) { return value; }
INLINE float widen(Half value) { return half_to_float(value.bits); }
INLINE float widen(BFloat value) { return __uint_as_float((unsigned)value.bits << 16); }
template <class T> using Wide = decltype(widen(T()));

// An integer is made through the widest one, so that narrowing wraps as it does on the CPU.
template <class T, class From> INLINE void store(T& to, From value) { to = (T)(long long)value; }
template <class From> INLINE void store(bool& to, From value) { to = value != From(0); }
template <class From> INLINE void store(float& to, From value) { to = (float)value; }
template <class From> INLINE void store(double& to, From value) { to = (double)value; }
template <class From> INLINE void store(Half& to, From value) {
    to.bits = float_to_half((float)value);
}
template <class From> INLINE void store(BFloat& to, From value) {
    const float number = (float)value;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(to.bits) : "f"(number));
#else
    const unsigned bits = __float_as_uint(number);
    to.bits = number != number ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

// `value` as it is after a round trip through memory of type T.
template <class T, class From> INLINE Wide<T> rounded(From value) {
    T stored;
    store(stored, value);
    return widen(stored);
}

// Neighbours that one instruction reads or writes.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
    T lanes[N];
};
template <int N, class T> INLINE Pack<T, N> load(const T* from) { return *(const Pack<T, N>*)from; }
template <int N, class T> INLINE void save(T* to, Pack<T, N> pack) { *(Pack<T, N>*)to = pack; }

// The first `count` lanes. They go one by one, unless they are a whole pack and aligned.
template <int N, class T> INLINE Pack<T, N> load_some(const T* from, int count, bool is_whole) {
    if (is_whole) return load<N>(from);
    Pack<T, N> pack = {};
    #pragma unroll
    for (int lane = 0; lane < N; ++lane)
        if (lane < count) pack.lanes[lane] = from[lane];
    return pack;
}
template <int N, class T> INLINE void save_some(T* to, int count, bool is_whole, Pack<T, N> pack) {
    if (is_whole) return save(to, pack);
    #pragma unroll
    for (int lane = 0; lane < N; ++lane)
        if (lane < count) to[lane] = pack.lanes[lane];
}

// The N bits from `at`, which is a multiple of N, as the lowest of an integer.
template <int N, class At> INLINE unsigned load_bits(const unsigned char* from, At at) {
    return N == 16 ? *(const unsigned short*)(from + (at >> 3)) : from[at >> 3] >> (at & 7);
}
template <int N, class At> INLINE void save_bits(unsigned char* to, At at, unsigned bits) {
    static_assert(N == 8 || N == 16, "two threads would write to one byte");
    if (N == 16) *(unsigned short*)(to + (at >> 3)) = bits;
    else to[at >> 3] = bits;
}

// A product that is rounded before it is used. `a * b - c` may compile to one instruction, and
// then x * s - max(x * s) can exceed 0.
template <class A, class B> INLINE auto times(A a, B b) { return a * b; }
INLINE float times(float a, float b) { return __fmul_rn(a, b); }
INLINE double times(double a, double b) { return __dmul_rn(a, b); }

// Both pass NaN on.
template <class T> INLINE T larger(T a, T b) { return a > b || a != a ? a : b; }
template <class T> INLINE T smaller(T a, T b) { return a < b || a != a ? a : b; }
template <class T> INLINE T logistic(T x) { return 1 / (1 + exp(-x)); }

// See runtime/faults.py.
struct Fault {
    volatile long long* record;
    long long number;

    INLINE bool unless(bool fine, long long value = 0, long long size = 0) const {
        if (!fine && !record[0]) {
            record[1] = value;
            record[2] = size;
            record[0] = number;
        }
        return fine;
    }
    INLINE bool within(long long index, long long size) const {
        return unless(0 <= index && index < size, index, size);
    }
};
