/* Vector types and the few primitives that differ by instruction set.
 *
 * Kernels are written once, in GCC and Clang vector extensions, for VECTOR_BYTES-wide registers.
 * Vector types may sit at any address and alias anything, so a load is a dereference. */
#ifndef TENSORKIT_VECTOR_H
#define TENSORKIT_VECTOR_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "isa.h"

#if defined(ISA_AVX512)
#if EMULATE_AVX512
#include <immintrin.h>
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#else
#include <immintrin.h>
#endif
#define VECTOR_BYTES 64
#define VECTOR_REGISTERS 32
#define X86(name) _mm512_##name
#elif defined(ISA_AVX2)
#include <immintrin.h>
#define VECTOR_BYTES 32
#define VECTOR_REGISTERS 16
#define X86(name) _mm256_##name
#elif defined(ISA_NEON)
#include <arm_neon.h>
#define VECTOR_BYTES 16
#define VECTOR_REGISTERS 32
#else
#define VECTOR_BYTES 16
#define VECTOR_REGISTERS 16
#endif

#define INLINE static inline __attribute__((always_inline))
#define VECTOR_OF(type, bytes) type __attribute__((vector_size(bytes), aligned(1), may_alias))

typedef float f32;
typedef double f64;
typedef uint16_t f16; /* Storage only: arithmetic is in f32. */
typedef int8_t i8;
typedef int16_t i16;
typedef int32_t i32;
typedef int64_t i64;
typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;

typedef VECTOR_OF(f32, VECTOR_BYTES) vec_f32;
typedef VECTOR_OF(f64, VECTOR_BYTES) vec_f64;
typedef VECTOR_OF(i16, VECTOR_BYTES) vec_i16;
typedef VECTOR_OF(i32, VECTOR_BYTES) vec_i32;
typedef VECTOR_OF(i64, VECTOR_BYTES) vec_i64;
typedef VECTOR_OF(u16, VECTOR_BYTES) vec_u16;
typedef VECTOR_OF(u32, VECTOR_BYTES) vec_u32;
typedef VECTOR_OF(u64, VECTOR_BYTES) vec_u64;

/* Subtracting zero keeps the sign of a negative zero, and compiles to a plain broadcast. */
INLINE vec_f32 splat_f32(f32 x) { return x - (vec_f32){0}; }
INLINE vec_f64 splat_f64(f64 x) { return x - (vec_f64){0}; }

/* a * b + c, rounded once where the instruction set can. */
#if defined(X86)
INLINE vec_f32 fma_f32(vec_f32 a, vec_f32 b, vec_f32 c) { return X86(fmadd_ps)(a, b, c); }
INLINE vec_f64 fma_f64(vec_f64 a, vec_f64 b, vec_f64 c) { return X86(fmadd_pd)(a, b, c); }
#elif defined(ISA_NEON)
INLINE vec_f32 fma_f32(vec_f32 a, vec_f32 b, vec_f32 c) { return vfmaq_f32(c, a, b); }
INLINE vec_f64 fma_f64(vec_f64 a, vec_f64 b, vec_f64 c) { return vfmaq_f64(c, a, b); }
#else
INLINE vec_f32 fma_f32(vec_f32 a, vec_f32 b, vec_f32 c) { return a * b + c; }
INLINE vec_f64 fma_f64(vec_f64 a, vec_f64 b, vec_f64 c) { return a * b + c; }
#endif

#endif
