// Adding to an element that other threads may be adding to.

INLINE void add_to(float* element, float value) { atomicAdd(element, value); }
INLINE void add_to(double* element, double value) { atomicAdd(element, value); }
INLINE void add_to(int* element, int value) { atomicAdd(element, value); }
INLINE void add_to(long long* element, long long value) {
    atomicAdd((unsigned long long*)element, (unsigned long long)value);
}

// A narrower element is replaced with the whole word that it lies in.
template <class T> INLINE void add_to(T* element, Wide<T> value) {
    const unsigned byte = (unsigned long long)element % 4;
    const unsigned shift = 8 * byte, mask = (1u << 8 * sizeof(T)) - 1;
    unsigned* word = (unsigned*)((char*)element - byte);
    unsigned seen = *word, expected;
    do {
        expected = seen;
        unsigned bits = expected >> shift & mask;
        T total;
        memcpy(&total, &bits, sizeof(T));
        store(total, widen(total) + value);
        memcpy(&bits, &total, sizeof(T));
        seen = atomicCAS(word, expected, (expected & ~(mask << shift)) | bits << shift);
    } while (seen != expected);
}
