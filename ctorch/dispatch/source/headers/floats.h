HELPER $type ${type}_pow($type base, $type exponent) {
    return exponent == 2 ? base * base : exponent == 3 ? base * base * base : pow(base, exponent);
}
/* Some libraries stop one step short of 1, which the tails of GELU would magnify. */
HELPER $type ${type}_tanh($type a) {
    return fabs(a) > (sizeof(a) == 4 ? 9.1f : 19.1f) ? copysign(1.0$suffix, a) : tanh(a);
}
/* From the exact remainder, because floor(a / b) is one too many where a / b rounds up. */
HELPER $type ${type}_floor_divide($type a, $type b) {
    if (b == 0) return a / b;
    const $type rest = fmod(a, b);
    const $type quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    return quotient == 0 ? copysign(0.0$suffix, a / b) : rint(quotient);
}
