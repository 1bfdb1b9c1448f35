HELPER int ${prefix}_is($type a, Index b) { return ${prefix}_eq(a, ${prefix}_from_index(b)); }
HELPER int ${prefix}_is_negative($type a) { return ${prefix}_lt(a, ${prefix}_from_index(0)); }

/* Dividing by 0, or the least integer by -1, would trap. The caller reports the first. */
HELPER $type ${prefix}_truncated($type a, $type b) {
    return ${prefix}_is(b, 0) || ${prefix}_is(b, -1) ? ${prefix}_mul(a, b) : ${prefix}_quotient(a, b);
}
HELPER $type ${prefix}_fmod($type a, $type b) {
    return ${prefix}_sub(a, ${prefix}_mul(${prefix}_truncated(a, b), b));
}
HELPER $type ${prefix}_floor_divide($type a, $type b) {
    const $type quotient = ${prefix}_truncated(a, b);
    const int is_exact = ${prefix}_eq(${prefix}_mul(quotient, b), a);
    const int signs_differ = ${prefix}_is_negative(a) != ${prefix}_is_negative(b);
    return ${prefix}_sub(quotient, ${prefix}_from_index(signs_differ && !is_exact));
}

/* A negative power truncates to 0, unless the base is 1 or -1. */
HELPER $type ${prefix}_pow($type base, $type exponent) {
    const int is_unit = ${prefix}_is(base, 1) || ${prefix}_is(base, -1);
    $type result = ${prefix}_from_index(is_unit || !${prefix}_is_negative(exponent));
    for (; !${prefix}_is(exponent, 0); exponent = ${prefix}_halved(exponent)) {
        if (${prefix}_to_index(exponent) & 1) result = ${prefix}_mul(result, base);
        base = ${prefix}_mul(base, base);
    }
    return result;
}
