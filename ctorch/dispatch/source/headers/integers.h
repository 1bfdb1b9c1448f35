/* Arithmetic that wraps around, which C promises only for unsigned types. */
HELPER $type ${prefix}_add($type a, $type b) { return ($type)(($unsigned)a + ($unsigned)b); }
HELPER $type ${prefix}_sub($type a, $type b) { return ($type)(($unsigned)a - ($unsigned)b); }
HELPER $type ${prefix}_mul($type a, $type b) { return ($type)(($unsigned)a * ($unsigned)b); }
HELPER $type ${prefix}_quotient($type a, $type b) { return a / b; }
HELPER $type ${prefix}_halved($type a) { return ($type)(($unsigned)a >> 1); }
HELPER $type ${prefix}_bitwise_and($type a, $type b) { return a & b; }
HELPER $type ${prefix}_bitwise_or($type a, $type b) { return a | b; }
HELPER $type ${prefix}_bitwise_xor($type a, $type b) { return a ^ b; }
HELPER int ${prefix}_eq($type a, $type b) { return a == b; }
HELPER int ${prefix}_lt($type a, $type b) { return a < b; }
HELPER $type ${prefix}_from_index(Index a) { return ($type)a; }
HELPER Index ${prefix}_to_index($type a) { return (Index)a; }
