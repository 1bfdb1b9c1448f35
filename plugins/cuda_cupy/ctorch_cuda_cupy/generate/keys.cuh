// Integers that lie in the order of the numbers they stand for. NaN is last, and -0 equals 0.

template <class Key, class T> INLINE Key key_of_float(T value, Key largest) {
    Key bits;
    memcpy(&bits, &value, sizeof(Key));
    return value != value ? largest : bits < 0 ? -(bits & largest) : bits;
}

template <class T> INLINE T key_of(T value) { return value; }
INLINE int key_of(float value) { return key_of_float(value, 0x7fffffff); }
INLINE long long key_of(double value) { return key_of_float(value, 0x7fffffffffffffffll); }
