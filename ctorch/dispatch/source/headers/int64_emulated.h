/* int64 as two 32-bit words, with the functions of int64_native.h and integers.h. */
typedef struct { unsigned low, high; } Long;
HELPER Long long_make(unsigned high, unsigned low) { Long a; a.low = low; a.high = high; return a; }
HELPER unsigned long_low(Long a) { return a.low; }
HELPER unsigned long_high(Long a) { return a.high; }
HELPER Long long_from_index(Index a) { return long_make(a < 0 ? ~0u : 0u, (unsigned)a); }
HELPER Index long_to_index(Long a) { return (Index)a.low; }

HELPER Long long_bitwise_and(Long a, Long b) { return long_make(a.high & b.high, a.low & b.low); }
HELPER Long long_bitwise_or(Long a, Long b) { return long_make(a.high | b.high, a.low | b.low); }
HELPER Long long_bitwise_xor(Long a, Long b) { return long_make(a.high ^ b.high, a.low ^ b.low); }
HELPER Long long_halved(Long a) { return long_make(a.high >> 1, a.low >> 1 | a.high << 31); }
HELPER int long_eq(Long a, Long b) { return a.low == b.low && a.high == b.high; }
HELPER int long_lt(Long a, Long b) {
    return a.high == b.high ? a.low < b.low : (int)a.high < (int)b.high;
}

HELPER Long long_add(Long a, Long b) {
    const unsigned low = a.low + b.low;
    return long_make(a.high + b.high + (low < a.low), low);
}
HELPER Long long_sub(Long a, Long b) {
    return long_make(a.high - b.high - (a.low < b.low), a.low - b.low);
}
HELPER Long long_mul(Long a, Long b) {
    const unsigned a0 = a.low & 0xffff, a1 = a.low >> 16, b0 = b.low & 0xffff, b1 = b.low >> 16;
    const unsigned first = a1 * b0 + (a0 * b0 >> 16), second = a0 * b1 + (first & 0xffff);
    const unsigned carried = a1 * b1 + (first >> 16) + (second >> 16);
    return long_make(carried + a.low * b.high + a.high * b.low, a.low * b.low);
}
HELPER Long long_negated_if(Long a, int negates) {
    return negates ? long_sub(long_make(0, 0), a) : a;
}

/* Long division of the magnitudes. The quotient's bits enter as the dividend's leave. */
HELPER Long long_quotient(Long a, Long b) {
    const Long divisor = long_negated_if(b, b.high >> 31);
    Long bits = long_negated_if(a, a.high >> 31), rest = long_make(0, 0);
    for (int step = 0; step < 64; ++step) {
        rest = long_add(rest, rest);
        rest.low |= bits.high >> 31;
        bits = long_add(bits, bits);
        if (rest.high == divisor.high ? rest.low >= divisor.low : rest.high > divisor.high) {
            rest = long_sub(rest, divisor);
            bits.low |= 1;
        }
    }
    return long_negated_if(bits, (a.high ^ b.high) >> 31);
}

HELPER Long long_from_float(float a) {
    const float size = fabs(a), high = floor(size * 0x1p-32f);
    if (!(size < 0x1p63f)) return long_make(1u << 31, 0);
    return long_negated_if(long_make((unsigned)high, (unsigned)(size - high * 0x1p32f)), a < 0);
}
/* Bits that are shifted out stay in the lowest one, so that the result is rounded only once. */
HELPER float long_to_float(Long a) {
    Long size = long_negated_if(a, a.high >> 31);
    float scale = a.high >> 31 ? -1.0f : 1.0f;
    for (; size.high; scale *= 2) size = long_bitwise_or(long_halved(size), long_make(0, size.low & 1));
    return (float)size.low * scale;
}
