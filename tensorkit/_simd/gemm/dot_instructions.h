/* The dot-product instructions that only some CPUs of an instruction set have: VNNI on x86, and
 * SDOT and UDOT on Arm. Each adds, to every word of c, the products of the narrow integers in the
 * same word of a and of b. None saturates.
 *
 * This defines the kernels that use them as DOT_KERNELS, and `has_dot_instructions`. No other
 * function is compiled for them, so no other can raise an illegal instruction. */

#if defined(ISA_AVX512) || (defined(ISA_AVX2) && __has_include(<avxvnniintrin.h>))

#define QUOTED(text) #text
#define PRAGMA(text) _Pragma(QUOTED(text))

#if defined(ISA_AVX2)
#include <cpuid.h>
#define VNNI_TARGET "avxvnni"
#define VNNI(name, a, b, c) _mm256_##name##_avx_epi32((__m256i)c, (__m256i)a, (__m256i)b)

static int has_dot_instructions(void) /* Clang 14's __builtin_cpu_supports does not know it. */
{
    unsigned last_subleaf, features, b, c, d;
    __cpuid_count(7, 0, last_subleaf, b, c, d);
    __cpuid_count(7, 1, features, b, c, d);
    return last_subleaf >= 1 && (features & bit_AVXVNNI);
}
#elif EMULATE_AVX512
#define VNNI_TARGET "avx2"
#define VNNI(name, a, b, c) \
    simde_mm512_##name##_epi32((simde__m512i)c, (simde__m512i)a, (simde__m512i)b)

static int has_dot_instructions(void) { return 1; }
#else
#define VNNI_TARGET "avx512vnni"
#define VNNI(name, a, b, c) _mm512_##name##_epi32((__m512i)c, (__m512i)a, (__m512i)b)

static int has_dot_instructions(void) { return __builtin_cpu_supports("avx512vnni") != 0; }
#endif

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target(VNNI_TARGET))), apply_to = function)
#else
#pragma GCC push_options
PRAGMA(GCC target(VNNI_TARGET))
#endif

#define TILE_NAME dpbusd
#define ADD_PRODUCTS(a, b, c) (vec_u32) VNNI(dpbusd, a, b, c)
#include "tiles.h"

#define TILE_NAME dpwssd
#define ADD_PRODUCTS(a, b, c) (vec_u32) VNNI(dpwssd, a, b, c)
#include "tiles.h"

#if defined(__clang__)
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

#define DOT_KERNELS {8, UNSIGNED, SIGNED, multiply_dpbusd}, {16, SIGNED, SIGNED, multiply_dpwssd},

#elif defined(ISA_NEON) && (defined(__ARM_FEATURE_DOTPROD) || defined(__linux__))

#if defined(__ARM_FEATURE_DOTPROD)
static int has_dot_instructions(void) { return 1; }
#else
#include <sys/auxv.h>

static int has_dot_instructions(void) { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
#endif

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("dotprod"))), apply_to = function)
#endif
#if defined(__clang__) || defined(__ARM_FEATURE_DOTPROD)
#define ALLOW_DOT ""
#else /* Tells only the assembler, so that GCC emits nothing else of Armv8.2. */
#define ALLOW_DOT ".arch armv8.2-a+dotprod\n"
#endif

/* In assembly, because Clang 14 has the intrinsics only if the whole file may use them. */
INLINE vec_u32 sdot(vec_u32 a, vec_u32 b, vec_u32 c)
{
    __asm__(ALLOW_DOT "sdot %0.4s, %1.16b, %2.16b" : "+w"(c) : "w"(a), "w"(b));
    return c;
}

INLINE vec_u32 udot(vec_u32 a, vec_u32 b, vec_u32 c)
{
    __asm__(ALLOW_DOT "udot %0.4s, %1.16b, %2.16b" : "+w"(c) : "w"(a), "w"(b));
    return c;
}

#define TILE_NAME sdot
#define ADD_PRODUCTS sdot
#include "tiles.h"

#define TILE_NAME udot
#define ADD_PRODUCTS udot
#include "tiles.h"

#if defined(__clang__)
#pragma clang attribute pop
#endif

#define DOT_KERNELS {8, SIGNED, SIGNED, multiply_sdot}, {8, UNSIGNED, UNSIGNED, multiply_udot},

#else
#define DOT_KERNELS

static int has_dot_instructions(void) { return 0; }
#endif
