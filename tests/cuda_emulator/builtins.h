// CUDA's built-ins for a host compiler. No standard header is included: NVRTC has none either,
// and builds stay quick.
#pragma once

#include "fibre.h"

#define __global__ __attribute__((cuda_kernel))
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...) __attribute__((cuda_bounds(__VA_ARGS__)))
#define __align__(n) alignas(n)
#define __noinline__ __attribute__((noinline))
#ifdef __SANITIZE_ADDRESS__
#define __shared__ static  // thread-local arrays get no red zones, so blocks run one at a time
#else
#define __shared__ static thread_local
#endif

#define threadIdx (host::current->thread)
#define blockIdx (host::current->block)
#define blockDim (host::current->block_size)
#define gridDim (host::current->grid_size)
constexpr int warpSize = 32;
using size_t = decltype(sizeof 0);

#define HOST_VECTORS(T, name)                                                  \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                           \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                   \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
HOST_VECTORS(float, float)
HOST_VECTORS(double, double)
HOST_VECTORS(int, int)
HOST_VECTORS(unsigned, uint)
HOST_VECTORS(long long, longlong)
HOST_VECTORS(unsigned long long, ulonglong)

namespace host {

template <class T> struct Identity { using Type = T; };
template <class T> using Same = typename Identity<T>::Type;

template <class To, class From> inline To cast_bits(From from) {
  To to{};
  __builtin_memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
  return to;
}

inline int lane() {
  return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32;
}

template <class T> inline T shuffle(unsigned mask, T value, int source, int line) {
  return cast_bits<T>(post(SHUFFLE, line, mask, cast_bits<Bits>(value), source));
}

template <class T, class Update> inline T update(T* address, Update next) {
  T observed, desired;
  __atomic_load(address, &observed, __ATOMIC_RELAXED);
  do desired = next(observed);
  while (!__atomic_compare_exchange(address, &observed, &desired, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return observed;
}

// The device's conversions saturate, and take NaN to zero.
template <class T> inline T saturate(double value) {
  constexpr T low = T(-1) < 0 ? T(1ull << (8 * sizeof(T) - 1)) : 0, high = ~low;
  return value != value ? 0 : value <= double(low) ? low : value >= double(high) ? high : T(value);
}

}  // namespace host

// Warps and blocks

#define HOST_LINE int line = __builtin_LINE()

// The unary plus promotes small types, and refuses structs, as CUDA's overloads do.
template <class T> inline auto __shfl_sync(unsigned mask, T value, int source, int width = 32, HOST_LINE) {
  int segment = width == 32 ? 0 : host::lane() & -width;
  return host::shuffle(mask, +value, segment | (source & (width - 1)), line);
}
template <class T> inline auto __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32, HOST_LINE) {
  int lane = host::lane(), source = lane ^ flip;
  return host::shuffle(mask, +value, source <= (lane | (width - 1)) ? source : lane, line);
}
template <class T> inline auto __shfl_up_sync(unsigned mask, T value, unsigned by, int width = 32, HOST_LINE) {
  unsigned lane = host::lane();
  return host::shuffle(mask, +value, lane % width >= by ? lane - by : lane, line);
}
template <class T> inline auto __shfl_down_sync(unsigned mask, T value, unsigned by, int width = 32, HOST_LINE) {
  unsigned lane = host::lane();
  return host::shuffle(mask, +value, lane % width + by < unsigned(width) ? lane + by : lane, line);
}
template <class T> inline unsigned __match_any_sync(unsigned mask, T value, HOST_LINE) {
  return host::post(host::MATCH, line, mask, host::cast_bits<host::Bits>(+value));
}
inline unsigned __ballot_sync(unsigned mask, int vote, HOST_LINE) { return host::post(host::BALLOT, line, mask, vote != 0); }
inline int __any_sync(unsigned mask, int vote, HOST_LINE) { return __ballot_sync(mask, vote, line) != 0; }
inline int __all_sync(unsigned mask, int vote, HOST_LINE) { return __ballot_sync(mask, vote, line) == mask; }
inline unsigned __activemask(HOST_LINE) { return host::post(host::ACTIVE_MASK, line, 0, 1); }
inline void __syncwarp(unsigned mask = ~0u, HOST_LINE) { host::post(host::SYNC_WARP, line, mask); }
inline int __syncthreads_count(int vote, HOST_LINE) { return host::post(host::SYNC_BLOCK, line, 0, vote != 0); }
inline int __syncthreads_or(int vote, HOST_LINE) { return __syncthreads_count(vote, line) != 0; }
inline int __syncthreads_and(int vote, HOST_LINE) { return __syncthreads_count(!vote, line) == 0; }
inline void __syncthreads(HOST_LINE) { __syncthreads_count(0, line); }
inline void __trap(HOST_LINE) { host::post(host::TRAP, line); }

// PTX's mma.m16n8k32 on signed bytes. Lane 4 g + t holds row g (a.x, a.z) and row g + 8 (a.y, a.w) of
// A, column g of B, and columns 2 t and 2 t + 1 of those two rows of C.
inline void mma_m16n8k32(int4 a, int b0, int b1, int& c0, int& c1, int& c2, int& c3) {
  struct Operands { signed char a[2][2][4], b[2][4]; };
  static thread_local Operands by_thread[1024];
  Operands* lanes = by_thread + (threadIdx.x & ~31u);
  const int lane = host::lane(), b[] = {b0, b1};
  __builtin_memcpy(lanes[lane].a, &a, sizeof a);
  __builtin_memcpy(lanes[lane].b, b, sizeof b);
  __syncwarp();
  int* sums[] = {&c0, &c1, &c2, &c3};
  for (int entry = 0; entry < 4; ++entry) {
    const Operands *row = lanes + (lane & ~3), *column = lanes + (lane % 4 * 2 + entry % 2) * 4;
    int sum = *sums[entry];
#pragma GCC unroll 32
    for (int k = 0; k < 32; ++k) sum += row[k / 4 % 4].a[k / 16][entry / 2][k % 4] * column[k / 4 % 4].b[k / 16][k % 4];
    *sums[entry] = sum;
  }
  __syncwarp();
}

// Memory

inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_block() { asm volatile("" ::: "memory"); }
template <class T> inline T __ldg(const T* address) { return *address; }
template <class T> inline T __ldcg(const T* address) { __threadfence_block(); return *address; }
template <class T> inline void __stcg(T* address, host::Same<T> value) { *address = value; __threadfence_block(); }

// Other threads run first, so that the caller's view is often stale and its retry path is tested.
template <class T> inline T atomicCAS(T* address, host::Same<T> expected, host::Same<T> value) {
  host::post(host::YIELD, 0);
  __atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}
#define HOST_ATOMIC(name, result)                                      \
  template <class T> inline T name(T* address, host::Same<T> value) {  \
    return host::update(address, [=](T old) -> T { return result; });  \
  }
HOST_ATOMIC(atomicAdd, old + value)
HOST_ATOMIC(atomicSub, old - value)
HOST_ATOMIC(atomicMin, value < old ? value : old)
HOST_ATOMIC(atomicMax, value > old ? value : old)
HOST_ATOMIC(atomicAnd, old & value)
HOST_ATOMIC(atomicOr, old | value)
HOST_ATOMIC(atomicExch, value)

// Bits

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; ++bit) reversed |= (x >> bit & 1) << (31 - bit);
  return reversed;
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) {
  return ((unsigned long long)high << 32 | low) << (by & 31) >> 32;
}
inline int __float_as_int(float x) { return host::cast_bits<int>(x); }
inline unsigned __float_as_uint(float x) { return host::cast_bits<unsigned>(x); }
inline float __int_as_float(int x) { return host::cast_bits<float>(x); }
inline float __uint_as_float(unsigned x) { return host::cast_bits<float>(x); }
inline long long __double_as_longlong(double x) { return host::cast_bits<long long>(x); }
inline double __longlong_as_double(long long x) { return host::cast_bits<double>(x); }

// Arithmetic. The build turns contraction off, so each operator rounds once.

template <class A, class B> inline auto min(A a, B b) { return b < a || a != a ? b : a; }
template <class A, class B> inline auto max(A a, B b) { return b > a || a != a ? b : a; }
template <class T> inline T abs(T x) { return x <= 0 ? 0 - x : x; }

#define HOST_REALS(T, letter, f)                                    \
  inline T __##letter##add_rn(T a, T b) { return a + b; }           \
  inline T __##letter##sub_rn(T a, T b) { return a - b; }           \
  inline T __##letter##mul_rn(T a, T b) { return a * b; }           \
  inline T __##letter##div_rn(T a, T b) { return a / b; }           \
  inline T __##letter##sqrt_rn(T x) { return __builtin_sqrt##f(x); } \
  inline T __fma##f##_rn(T a, T b, T c) { return __builtin_fma##f(a, b, c); } \
  inline bool isfinite(T x) { return __builtin_isfinite(x); }       \
  inline bool isnan(T x) { return x != x; }
HOST_REALS(float, f, f)
HOST_REALS(double, d, )

#define HOST_MATH(T, suffix, f)                                          \
  inline T fmin##suffix(T a, T b) { return min(a, b); }                  \
  inline T fmax##suffix(T a, T b) { return max(a, b); }                  \
  inline T fabs##suffix(T x) { return __builtin_fabs##f(x); }            \
  inline T sqrt##suffix(T x) { return __builtin_sqrt##f(x); }            \
  inline T floor##suffix(T x) { return __builtin_floor##f(x); }          \
  inline T fma##suffix(T a, T b, T c) { return __builtin_fma##f(a, b, c); }
HOST_MATH(float, f, f)
HOST_MATH(float, , f)
HOST_MATH(double, , )

inline double asin(double x) { return __builtin_asin(x); }

inline float __double2float_rn(double x) { return float(x); }
inline float __double2float_rd(double x) {
  return float(x) > x ? __builtin_nextafterf(float(x), -__builtin_inff()) : float(x);
}
inline float __double2float_ru(double x) { return -__double2float_rd(-x); }
inline int __double2int_rz(double x) { return host::saturate<int>(x); }
inline int __double2int_rn(double x) { return host::saturate<int>(__builtin_rint(x)); }
inline int __float2int_rz(float x) { return host::saturate<int>(x); }
inline unsigned __double2uint_rz(double x) { return host::saturate<unsigned>(x); }
inline unsigned __float2uint_rz(float x) { return host::saturate<unsigned>(x); }
