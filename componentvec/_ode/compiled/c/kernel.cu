/* The stepper as a CUDA kernel, in which each thread solves one member. */

} /* `numbers.h` has opened it */
using namespace stepper;

/* `table` has the counts of dimensions, sources and offsets; the batch's shape; the sources of a
   member's numbers; the offsets of the members' legs; and the settings. A source is an address, an
   item size, a count and the strides. With no item size, it is doubles further on in the table. */
extern "C"
__global__ void solve(long long count, const long long *table, void *out, bool *success) {
    const long long member = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (member >= count) return;
    const int dims = table[0];
    const long long *shape = table + 3, *source = shape + dims;
    double numbers[SIZE + OWN], *unfilled = numbers;
    for (int k = 0; k < table[1]; k++, source += 4 + dims) {
        const char *from = source[1] ? (const char *)source[0] : (const char *)table + source[0];
        long long rest = member;
        for (int d = dims - 1; d >= 0; rest /= shape[d--]) from += rest % shape[d] * source[3 + d];
        for (int i = 0; i < source[2]; i++, from += source[3 + dims]) {
            *unfilled++ = source[1] == 4 ? *(const float *)from : *(const double *)from;
        }
    }
    Work work = {(const Settings *)(source + table[2]), out};
    begin_member(&work, 0, member, numbers, source[member % table[2]]);
    while (work.members[0].todo != IDLE) step(&work);
    success[member] = work.members[0].status == SOLVED;
}
