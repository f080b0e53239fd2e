/* The instruction sets of the target platform, slowest first, and which of them this CPU runs.
 *
 * A family of micro-kernels exports one table per instruction set. Its sources define
 * `ISA_NAME(family)`; its Cython module reads `family_tables[active_isa()]`. */
#ifndef TENSORKIT_ISA_H
#define TENSORKIT_ISA_H

#if defined(__x86_64__)
#define EACH_ISA(X, arg) X(arg, portable) X(arg, avx2) X(arg, avx512)
#elif defined(__aarch64__)
#define EACH_ISA(X, arg) X(arg, portable) X(arg, neon)
#else
#define EACH_ISA(X, arg) X(arg, portable)
#endif

#define PASTE_EXPANDED(a, b) a##_##b
#define PASTE(a, b) PASTE_EXPANDED(a, b)
#define ISA_NAME(name) PASTE(name, ISA)

#define ISA_EXTERN(family, isa) extern const family##_table family##_##isa;
#define ISA_ADDRESS(family, isa) &family##_##isa,
#define ISA_STRING(unused, isa) #isa,

/* Declares `family_tables`, an array of `const family_table *` in the order of `isa_names`. */
#define DECLARE_ISA_TABLES(family) \
    EACH_ISA(ISA_EXTERN, family)   \
    static const family##_table *const family##_tables[] = {EACH_ISA(ISA_ADDRESS, family)};

static const char *const isa_names[] __attribute__((unused)) = {EACH_ISA(ISA_STRING, )};

/* How many of `isa_names` this CPU and its operating system support. */
static inline int count_supported_isas(void)
{
#if defined(__x86_64__)
    /* Every CPU with AVX2 and FMA also has F16C. */
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return 1;
    return 2 + (EMULATE_AVX512
                || (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw")
                    && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")));
#else
    return (int)(sizeof isa_names / sizeof *isa_names);
#endif
}

#endif
