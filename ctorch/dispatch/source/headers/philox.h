/* The upper half of the product of two unsigned 64-bit numbers. */
HELPER Long long_mul_high(Long a, Long b) {
    const Long a0 = long_make(0, long_low(a)), a1 = long_make(0, long_high(a));
    const Long b0 = long_make(0, long_low(b)), b1 = long_make(0, long_high(b));
    const Long first = long_add(long_mul(a1, b0), long_make(0, long_high(long_mul(a0, b0))));
    const Long second = long_add(long_mul(a0, b1), long_make(0, long_low(first)));
    const Long carried = long_add(long_make(0, long_high(first)), long_make(0, long_high(second)));
    return long_add(long_mul(a1, b1), carried);
}

/* One block of Philox4x64-10, as frontend/ops/random/sampling.py numbers them. */
typedef struct { Long words[4]; } Philox;
HELPER Philox philox(Long low_key, Long high_key, Index block, Long counter) {
    const Long first = long_make(0xd2e7470eu, 0xe14c6c93u);
    const Long second = long_make(0xca5a8263u, 0x95121157u);
    Philox state;
    state.words[0] = long_from_index(block + 1);
    state.words[1] = counter;
    state.words[2] = state.words[3] = long_from_index(0);
    for (int turn = 0; turn < 10; ++turn) {
        const Long a = state.words[0], c = state.words[2];
        state.words[0] = long_bitwise_xor(long_mul_high(second, c), long_bitwise_xor(state.words[1], low_key));
        state.words[1] = long_mul(second, c);
        state.words[2] = long_bitwise_xor(long_mul_high(first, a), long_bitwise_xor(state.words[3], high_key));
        state.words[3] = long_mul(first, a);
        low_key = long_add(low_key, long_make(0x9e3779b9u, 0x7f4a7c15u));
        high_key = long_add(high_key, long_make(0xbb67ae85u, 0x84caa73bu));
    }
    return state;
}
