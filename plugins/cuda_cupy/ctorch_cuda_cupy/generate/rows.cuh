// A row is shared by the threads of one `threadIdx.y`: a warp, or a whole block of warps.

#define FOR_COLUMNS for (Index column = threadIdx.x; column < columns; column += blockDim.x)

template <class T> struct Row {
    T* start;
    Index step;
    INLINE auto operator[](Index column) const { return widen(start[column * step]); }
    template <class From> INLINE void set(Index column, From value) const {
        store(start[column * step], value);
    }
};

template <class Total> INLINE Total over_warp(Total total) {
    constexpr int WORDS = sizeof(Total) / 4;
    static_assert(WORDS * 4 == sizeof(Total), "a shuffle moves whole words");
    for (int gap = 16; gap; gap /= 2) {
        unsigned words[WORDS];
        memcpy(words, &total, sizeof(Total));
        for (int word = 0; word < WORDS; ++word)
            words[word] = __shfl_xor_sync(0xffffffffu, words[word], gap);
        Total other;
        memcpy(&other, words, sizeof(Total));
        // Both partners merge in the same order, so that all the threads get the same bits.
        total = threadIdx.x & gap ? other + total : total + other;
    }
    return total;
}

// The merge of all the row's threads' totals, for each of them.
template <class Total> INLINE Total over_row(Total total) {
    total = over_warp(total);
    if (blockDim.x == 32) return total;
    __shared__ Total warps[32];
    const unsigned lane = threadIdx.x % 32;
    __syncthreads();
    if (lane == 0) warps[threadIdx.x / 32] = total;
    __syncthreads();
    return over_warp(lane < blockDim.x / 32 ? warps[lane] : Total::none());
}
