// Philox4x64-10. See frontend/ops/random/sampling.py in ctorch for how its words become numbers.

typedef unsigned long long Word;

struct Philox {
    Word words[4];

    INLINE Philox(Word low_key, Word high_key, Word block, Word counter)
        : words{block + 1, counter, 0, 0} {
        const Word first = 0xD2E7470EE14C6C93ull, second = 0xCA5A826395121157ull;
        #pragma unroll
        for (int round = 0; round < 10; ++round) {
            const Word a = words[0], c = words[2];
            words[0] = __umul64hi(second, c) ^ words[1] ^ low_key;
            words[1] = second * c;
            words[2] = __umul64hi(first, a) ^ words[3] ^ high_key;
            words[3] = first * a;
            low_key += 0x9E3779B97F4A7C15ull;
            high_key += 0xBB67AE8584CAA73Bull;
        }
    }

    // The top WIDTH bits of a word for a double, else of half a word, as a fraction in [0, 1).
    template <class T, int WIDTH> INLINE T uniform(int place) const {
        const Word half = words[place / 2] << (place % 2 ? 0 : 32);
        const Word bits = sizeof(T) == 8 ? words[place % 4] : half;
        return T(bits >> (64 - WIDTH)) / T(1ull << WIDTH);
    }

    template <class T> INLINE T normal(int place) const {
        constexpr int WIDTH = sizeof(T) == 8 ? 53 : 24;
        const T radius = sqrt(-2 * log(1 - uniform<T, WIDTH>(place & ~1)));
        const T angle = T(6.283185307179586) * uniform<T, WIDTH>(place | 1);
        return radius * (place % 2 ? sin(angle) : cos(angle));
    }
};
