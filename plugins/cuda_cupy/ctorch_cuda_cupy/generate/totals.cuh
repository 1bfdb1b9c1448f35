// What reductions accumulate. Each has `none()`, and `+` to merge two in either order.

template <class T> struct Sum {
    T value;
    static INLINE Sum none() { return {0}; }
    INLINE Sum operator+(Sum other) const { return {T(value + other.value)}; }
};

template <class T, class U = T> struct Sums {
    T first;
    U second;
    static INLINE Sums none() { return {0, 0}; }
    INLINE Sums operator+(Sums other) const { return {first + other.first, second + other.second}; }
};

template <class T> struct Product {
    T value;
    static INLINE Product none() { return {1}; }
    INLINE Product operator+(Product other) const { return {value * other.value}; }
};

template <class T, bool LARGEST> struct Extreme {
    T value;
    bool exists;
    static INLINE Extreme none() { return {0, false}; }
    INLINE Extreme operator+(Extreme other) const {
        if (!exists || !other.exists) return exists ? *this : other;
        return {LARGEST ? larger(value, other.value) : smaller(value, other.value), true};
    }
};

// The first of the largest, where NaN is larger than any number.
template <class T> struct Best {
    T value;
    long long place;
    static INLINE Best none() { return {0, -1}; }
    INLINE Best operator+(Best other) const {
        if (place < 0 || other.place < 0) return place < 0 ? other : *this;
        const bool is_nan = value != value, other_is_nan = other.value != other.value;
        if (value == other.value || (is_nan && other_is_nan))
            return place < other.place ? *this : other;
        return value > other.value || is_nan ? *this : other;
    }
};

// Chan's merge of means and squared deviations, which stays accurate far from zero.
template <class T> struct Moments {
    T mean, squares, count;
    static INLINE Moments none() { return {0, 0, 0}; }
    static INLINE Moments of(T value) { return {value, value - value, 1}; }
    INLINE Moments operator+(Moments other) const {
        if (count == 0 || other.count == 0) return count == 0 ? other : *this;
        const T total = count + other.count, share = other.count / total, gap = other.mean - mean;
        return {mean + gap * share, squares + other.squares + gap * gap * count * share, total};
    }
};

// The sum of exp(value - top), for values of which `top` is the largest.
template <class T> struct Exponentials {
    T top, total;
    static INLINE Exponentials none() { return {-infinity(), 0}; }
    static INLINE Exponentials of(T value) {
        return {value, value == infinity() ? value - value : 1};  // infinity makes the row NaN
    }
    INLINE Exponentials operator+(Exponentials other) const {
        const T ratio = top == other.top ? T(1) : exp(-fabs(top - other.top));
        if (top > other.top) return {top, total + other.total * ratio};
        return {other.top, other.total + total * ratio};
    }
};

// Two totals of the same elements.
template <class A, class B> struct Both {
    A first;
    B second;
    static INLINE Both none() { return {A::none(), B::none()}; }
    INLINE Both operator+(Both other) const { return {first + other.first, second + other.second}; }
};

// `total + term`, where `term` is one element and the total's `count`th.
template <class Total> INLINE Total extended(Total total, Total term, int count) {
    return total + term;
}
// Welford's update. A thread's lanes have the same count, so they share the one division.
template <class T> INLINE Moments<T> extended(Moments<T> total, Moments<T> term, int count) {
    const T gap = term.mean - total.mean, mean = total.mean + gap * (1 / T(count));
    return {mean, total.squares + gap * (term.mean - mean), T(count)};
}
template <class A, class B> INLINE Both<A, B> extended(Both<A, B> total, Both<A, B> term, int count) {
    return {extended(total.first, term.first, count), extended(total.second, term.second, count)};
}
