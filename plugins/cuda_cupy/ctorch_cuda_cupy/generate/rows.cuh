// A row is shared by the threads of one `threadIdx.y`: a warp, or several. A block has at most 512
// threads. Where a row has several warps, all of the block's threads must make the same calls.

// The total of the thread whose lane differs from this one's in the bit `gap`.
template <class Total> INLINE Total exchanged(Total total, int gap) {
    constexpr int WORDS = sizeof(Total) / 4;
    static_assert(WORDS * 4 == sizeof(Total), "a shuffle moves whole words");
    unsigned words[WORDS];
    memcpy(words, &total, sizeof(Total));
    for (int word = 0; word < WORDS; ++word)
        words[word] = __shfl_xor_sync(0xffffffffu, words[word], gap);
    memcpy(&total, words, sizeof(Total));
    return total;
}

template <class Total> INLINE Total over_warp(Total total) {
    for (int gap = 16; gap; gap /= 2) {
        const Total other = exchanged(total, gap);
        // Both partners merge in the same order, so that all the threads get the same bits.
        total = threadIdx.x & gap ? other + total : total + other;
    }
    return total;
}

// The merge of all the row's threads' totals, for each of them.
template <class Total> INLINE Total over_row(Total total) {
    total = over_warp(total);
    if (blockDim.x == 32) return total;
    __shared__ Total warps[16];
    const unsigned lane = threadIdx.x % 32, count = blockDim.x / 32, first = threadIdx.y * count;
    __syncthreads();
    if (lane == 0) warps[first + threadIdx.x / 32] = total;
    __syncthreads();
    return over_warp(lane < count ? warps[first + lane] : Total::none());
}

// The sum of `value` over the block's rows, for the threads of its first row.
template <class T> INLINE T over_block_rows(T value) {
    __shared__ T shares[512];
    __syncthreads();
    shares[threadIdx.y * blockDim.x + threadIdx.x] = value;
    __syncthreads();
    for (unsigned row = 1; threadIdx.y == 0 && row < blockDim.y; ++row)
        value += shares[row * blockDim.x + threadIdx.x];
    return value;
}
