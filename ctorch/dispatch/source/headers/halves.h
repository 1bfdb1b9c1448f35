/* The half types are stored as their bits, so a dialect needs no type for them. */
typedef union { float real; unsigned bits; } FloatBits;
HELPER unsigned float_to_bits(float a) { FloatBits both; both.real = a; return both.bits; }
HELPER float float_from_bits(unsigned a) { FloatBits both; both.bits = a; return both.real; }

HELPER float from_bfloat16(unsigned a) { return float_from_bits(a << 16); }
HELPER unsigned short to_bfloat16(float a) {
    const unsigned bits = float_to_bits(a);
    return (unsigned short)(a != a ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* The exponents' biases differ by 112. A subnormal float16 counts units of 2 ** -24. */
HELPER float from_float16(unsigned a) {
    const unsigned size = a & 0x7fff, normal = (size << 13) + ((size < 0x7c00 ? 112u : 224u) << 23);
    const unsigned bits = size < 0x400 ? float_to_bits((float)size * 0x1p-24f) : normal;
    return float_from_bits(bits | (a & 0x8000) << 16);
}
HELPER unsigned short to_float16(float a) {
    const unsigned sign = float_to_bits(a) >> 16 & 0x8000, size = float_to_bits(a) & 0x7fffffff;
    const float magnitude = float_from_bits(size);
    const unsigned normal = (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    const unsigned subnormal = float_to_bits(magnitude + 0.5f) - float_to_bits(0.5f);
    const unsigned finite = magnitude < 0x1p-14f ? subnormal : normal;
    return (unsigned short)(sign | (a != a ? 0x7e00 : magnitude < 65520 ? finite : 0x7c00));
}
