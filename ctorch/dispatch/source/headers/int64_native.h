typedef $type Long;
HELPER Long long_make(unsigned high, unsigned low) { return (Long)((unsigned $type)high << 32 | low); }
HELPER unsigned long_low(Long a) { return (unsigned)a; }
HELPER unsigned long_high(Long a) { return (unsigned)((unsigned $type)a >> 32); }
HELPER Long long_from_float(float a) { return (Long)a; }
HELPER float long_to_float(Long a) { return (float)a; }
