/* The type `real`, which holds one number for each lane, and the operations on it.

   Each lane solves a member of its own. No operation mixes lanes, and each rounds as it does on a
   single double, so a member's bits do not depend on its lane or on the number of lanes. */

#ifdef __CUDACC_RTC__
#define INFINITY __longlong_as_double(0x7ff0000000000000LL)
#define NAN __longlong_as_double(0x7ff8000000000000LL)
#define FUNCTION static __device__
#define TABLE static __device__ const
#define INLINE static __device__ __forceinline__
#define APART static __device__ __noinline__
#else
#include <math.h>
#define FUNCTION static
#define TABLE static const
#define INLINE static inline __attribute__((always_inline))
#define APART static __attribute__((noinline))
#endif

#ifdef __cplusplus /* the kernel is C++, whose headers have a `real` too */
namespace stepper {
#endif

#define EACH(i, count) for (int i = 0; i < (count); i++)
#ifdef __CUDACC_RTC__ /* it unrolls by itself, and for more than a few values that takes too long */
#define UNROLLED
#if SIZE > 8
#undef EACH
#define EACH(i, count) _Pragma("unroll 1") for (int i = 0; i < (count); i++)
#endif
#elif defined(__clang__)
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED _Pragma("GCC unroll 1024")
#endif

#if !WIDE
#define LANES 1
#elif defined(__AVX__)
#define LANES 4
#else
#define LANES 2
#endif

#if LANES == 1
typedef double real;
typedef unsigned long long bits;
#define LANE(x, l) (x)
#define ALL(number) ((double)(number))
#define CHOOSE(test, a, b) ((test) ? (a) : (b))
#define op_absolute fabs
#else
typedef double real __attribute__((vector_size(8 * LANES), aligned(8)));
typedef unsigned long long bits __attribute__((vector_size(8 * LANES), aligned(8)));
#define LANE(x, l) (x)[l]
#define ALL(number) ((double)(number) - (real){0})
#define CHOOSE(test, a, b) blend((bits)(test), a, b)
INLINE real blend(bits on, real a, real b) { return (real)(((bits)a & on) | ((bits)b & ~on)); }
INLINE real op_absolute(real a) { return (real)((bits)a << 1 >> 1); }
#endif
typedef union { real number; bits pattern; } Both;

/* These two keep a NaN of `b` alone. */
INLINE real larger(real a, real b) { return CHOOSE(a > b, a, b); }
INLINE real smaller(real a, real b) { return CHOOSE(a < b, a, b); }
INLINE double most(double a, double b) { return a > b ? a : b; }
INLINE double least(double a, double b) { return a < b ? a : b; }

/* The operations of a recording mean what NumPy's do. A condition is 0 or 1. */
#define TRUTH(test) CHOOSE(test, ALL(1), ALL(0))
#define op_add(a, b) (a + b)
#define op_subtract(a, b) (a - b)
#define op_multiply(a, b) (a * b)
#define op_divide(a, b) (a / b)
#define op_negative(a) (-a)
#define op_less(a, b) TRUTH(a < b)
#define op_less_equal(a, b) TRUTH(a <= b)
#define op_greater(a, b) TRUTH(a > b)
#define op_greater_equal(a, b) TRUTH(a >= b)
#define op_reached op_greater_equal
#define op_equal(a, b) TRUTH(a == b)
#define op_not_equal(a, b) TRUTH(a != b)
#define op_logical_and(a, b) TRUTH((a != 0) & (b != 0))
#define op_logical_or(a, b) TRUTH((a != 0) | (b != 0))
#define op_logical_not(a) TRUTH(a == 0)
#define op_where(condition, a, b) CHOOSE(condition != 0, a, b)
#define op_maximum(a, b) CHOOSE((a >= b) | (a != a), a, b)
#define op_minimum(a, b) CHOOSE((a <= b) | (a != a), a, b)
#define op_fmax(a, b) CHOOSE((a >= b) | (b != b), a, b)
#define op_fmin(a, b) CHOOSE((a <= b) | (b != b), a, b)
#define op_sign(a) CHOOSE(a > 0, ALL(1), CHOOSE(a < 0, ALL(-1), a))
#define op_scaled(a, b) CHOOSE((a == 0) | (b == 0), ALL(0), a * b)

INLINE real op_integer_power(real a, int n) {
    real product = ALL(1);
    for (unsigned left = n < 0 ? -n : n; left; left >>= 1, a *= a) {
        if (left & 1) product *= a;
    }
    return n < 0 ? 1 / product : product;
}

/* Python's remainder has the sign of `b`, and C's that of `a`. */
INLINE double modulo(double a, double b) {
    const double rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

#define UNARY(name, function) \
    INLINE real op_##name(real a) { EACH(l, LANES) LANE(a, l) = function(LANE(a, l)); return a; }
#define BINARY(name, function) \
    INLINE real op_##name(real a, real b) { \
        EACH(l, LANES) LANE(a, l) = function(LANE(a, l), LANE(b, l)); \
        return a; \
    }
UNARY(sqrt, sqrt) UNARY(expm1, expm1) UNARY(erf, erf) UNARY(floor, floor) UNARY(ceil, ceil)
UNARY(log, log) UNARY(log2, log2) UNARY(log10, log10) UNARY(log1p, log1p)
UNARY(sin, sin) UNARY(cos, cos) UNARY(tan, tan)
UNARY(sinh, sinh) UNARY(cosh, cosh) UNARY(tanh, tanh)
UNARY(arcsin, asin) UNARY(arccos, acos) UNARY(arctan, atan)
UNARY(arcsinh, asinh) UNARY(arccosh, acosh) UNARY(arctanh, atanh)
BINARY(power, pow) BINARY(arctan2, atan2) BINARY(hypot, hypot) BINARY(remainder, modulo)

#ifdef __CUDACC_RTC__
UNARY(exp, exp)
#else
/* Adding this to a small number rounds it to a whole one, which is then in the lowest bits. */
#define ROUNDER 6755399441055744.0

INLINE real two_to(real rounded) {
    Both power = {rounded};
    power.pattern = (power.pattern + 1023) << 52;
    return power.number;
}

/* The commonest function of all takes every lane at once, and is right to one rounding. It is
   2^k exp(r) with |r| < 0.35, where Taylor's series has converged after r^13. */
#if SIZE <= 16 /* a copy at each call is faster, but takes long to compile */
INLINE
#else
APART
#endif
real op_exp(real a) {
    a = smaller(ALL(710), larger(ALL(-746), a));
    const real k = (a * 1.4426950408889634 + ROUNDER) - ROUNDER, half = k * 0.5 + ROUNDER;
    const real r = (a - k * 0.693147180369123816490) - k * 1.90821492927058770002e-10;
    const real r2 = r * r, r4 = r2 * r2;
#define TERMS(first, second) (1 / first + r * (1 / second))
    const real low = TERMS(2.0, 6.0) + r2 * TERMS(24.0, 120.0);
    const real middle = TERMS(720.0, 5040.0) + r2 * TERMS(40320.0, 362880.0);
    const real high = TERMS(3628800.0, 39916800.0) + r2 * TERMS(479001600.0, 6227020800.0);
    const real series = 1 + (r + r2 * (low + r4 * (middle + r4 * high)));
    return series * two_to(half) * two_to((k - (half - ROUNDER)) + ROUNDER);
}
#endif
