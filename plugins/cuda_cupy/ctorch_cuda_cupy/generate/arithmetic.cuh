// What kernels/formulas.py needs beyond C's operators and CUDA's functions.

template <class T> INLINE T magnitude(T x) { return x < 0 ? -x : x; }
INLINE float magnitude(float x) { return fabs(x); }
INLINE double magnitude(double x) { return fabs(x); }

template <class T> INLINE T inverted(T x) { return ~x; }
INLINE bool inverted(bool x) { return !x; }

// A distance that is negative, or as long as the type, shifts every bit out.
template <class T> INLINE bool shifts_within(T distance) {
    return (unsigned long long)distance < 8 * sizeof(T);
}
template <class T> INLINE T shifted_left(T x, T distance) {
    return shifts_within(distance) ? (unsigned long long)x << distance : 0;
}
template <class T> INLINE T shifted_right(T x, T distance) {
    return shifts_within(distance) ? x >> distance : (long long)x >> 63;
}

// A negative power of an integer truncates to 0, unless the base is 1 or -1.
template <class T> INLINE T integer_power(T base, T exponent) {
    if ((long long)exponent < 0) return magnitude(base) != 1 ? 0 : exponent & 1 ? base : 1;
    unsigned long long result = 1, factor = base;
    for (; exponent; exponent /= 2, factor *= factor)
        if (exponent & 1) result *= factor;
    return result;
}
template <class T> INLINE T real_power(T base, T exponent) {
    return exponent == 2 ? base * base : exponent == 3 ? base * base * base : pow(base, exponent);
}

// Integers: dividing by 0 is a fault, and the least integer over -1 would overflow.
template <class T> INLINE T truncated_rest(T a, T b, Fault zero) {
    return zero.unless(b != 0) && (long long)b != -1 ? a % b : 0;
}
INLINE float truncated_rest(float a, float b, Fault) { return fmod(a, b); }
INLINE double truncated_rest(double a, double b, Fault) { return fmod(a, b); }

template <class T> INLINE bool rounds_up(T rest, T b) {
    return rest != 0 && (rest < T(0)) != (b < T(0));
}
template <class T> INLINE T floored_rest(T a, T b, Fault zero) {
    const T rest = truncated_rest(a, b, zero);
    return rounds_up(rest, b) ? rest + b : rest;
}
template <class T> INLINE T integer_floor_quotient(T a, T b, Fault zero) {
    const T rest = truncated_rest(a, b, zero);
    if (b == 0 || (long long)b == -1) return b ? 0ull - a : 0;
    return a / b - rounds_up(rest, b);
}
// From the exact remainder, because floor(a / b) is one too many where a / b rounds up.
template <class T> INLINE T real_floor_quotient(T a, T b, Fault) {
    if (b == 0) return a / b;
    const T rest = fmod(a, b), quotient = (a - rest) / b - rounds_up(rest, b);
    return quotient == 0 ? copysign(T(0), a / b) : rint(quotient);
}
