// Max pooling within another loop. The sizes are constants, so a thread can hold what it reads of
// its windows in registers. See `Images` in operands.py.

// One that lies outside is moved to the edge, so that it can be loaded all the same.
struct Pixel {
    Index row, column;
    bool is_inside;

    static INLINE Pixel at(Index y, Index x, Index height, Index width) {
        const Index row = y < 0 ? 0 : smaller<Index>(y, height - 1);
        const Index column = x < 0 ? 0 : smaller<Index>(x, width - 1);
        return {row, column, row == y && column == x};
    }
};

template <class T> struct Winner {
    T value;
    int place;  // in its window, row by row
};

// The window at (y, x), in an image of `height` by `width`.
template <int SIZE_Y, int SIZE_X, int STRIDE_Y, int STRIDE_X, int PAD_Y, int PAD_X> struct Window {
    static constexpr int COUNT = SIZE_Y * SIZE_X;
    Index y, x, height, width;

    INLINE Pixel operator[](int place) const {
        const Index top = y * STRIDE_Y - PAD_Y, left = x * STRIDE_X - PAD_X;
        return Pixel::at(top + place / SIZE_X, left + place % SIZE_X, height, width);
    }
    // The first largest of `values(place)`, or else the last NaN.
    template <class Values> INLINE auto largest(Values values) const {
        Winner<decltype(values(0))> best = {0, -1};
        #pragma unroll
        for (int place = 0; place < COUNT; ++place) {
            const auto value = values(place);
            const bool wins = best.place < 0 || value > best.value || value != value;
            if ((*this)[place].is_inside && wins) best = {value, place};
        }
        return best;
    }
};

// The windows that may cover the pixel at (y, x), in a grid of `height` by `width`.
template <int SIZE_Y, int SIZE_X, int STRIDE_Y, int STRIDE_X, int PAD_Y, int PAD_X> struct Cover {
    static constexpr int ROWS = (SIZE_Y - 1) / STRIDE_Y + 1, COLUMNS = (SIZE_X - 1) / STRIDE_X + 1;
    static constexpr int COUNT = ROWS * COLUMNS;
    Index y, x, height, width;

    INLINE Pixel operator[](int at) const {
        const Index top = (y + PAD_Y) / STRIDE_Y - (ROWS - 1);
        const Index left = (x + PAD_X) / STRIDE_X - (COLUMNS - 1);
        return Pixel::at(top + at / COLUMNS, left + at % COLUMNS, height, width);
    }
    // The sum of `grads` over the windows that the pixel won.
    template <class Grads, class Places> INLINE auto won(Grads grads, Places places) const {
        decltype(grads(0)) total = 0;
        #pragma unroll
        for (int at = 0; at < COUNT; ++at) {
            const Pixel window = (*this)[at];
            const int i = y + PAD_Y - window.row * STRIDE_Y;
            const int j = x + PAD_X - window.column * STRIDE_X;
            const int place = window.is_inside && i < SIZE_Y && j < SIZE_X ? i * SIZE_X + j : -1;
            if (places(at) == place) total += grads(at);
        }
        return total;
    }
};
