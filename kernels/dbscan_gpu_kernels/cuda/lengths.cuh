// Convert between eps and reduced distances, as contract.py's `EpsConversion` defines. Every
// product is an intrinsic, so that none is fused with a sum.
#pragma once
#include "warp.cuh"

enum ThresholdRule { IDENTITY, SQUARE, COSINE, SPHERE };

struct EpsConversion {
  int rule;
  double radius;
  double right_angle;
  double right_angle_remainder;
  double sine_coefficients[8];
};

constexpr double HALF_PI = 0x1.921fb54442d18p0;
constexpr double ALL_PAIRS_THRESHOLD = 5;
constexpr i64 INFINITY_BITS = 0x7ffll << 52;

// Non-negative floats sort as their bit patterns do.
DEVICE i64 get_bits(double value) { return __double_as_longlong(value); }
DEVICE double get_double(i64 bits) { return __longlong_as_double(bits); }
DEVICE double get_infinity() { return get_double(INFINITY_BITS); }

// The maximum reduced distance of two neighbours at `eps`.
DEVICE double compute_threshold(const EpsConversion& conversion, double eps) {
  if (conversion.rule == IDENTITY) return eps;
  if (conversion.rule == SQUARE) return __dmul_rn(eps, eps);
  if (conversion.rule == COSINE) return eps < 2 ? 2 * eps : ALL_PAIRS_THRESHOLD;
  double angle = __dmul_rn(__ddiv_rn(eps, conversion.radius), 0.5);
  if (angle >= HALF_PI) return ALL_PAIRS_THRESHOLD;
  const bool is_complement = __dmul_rn(angle, 1 / HALF_PI) > 0.5;
  if (is_complement) angle = angle - conversion.right_angle - conversion.right_angle_remainder;
  const double square = __dmul_rn(angle, angle);
  double sine = 0;
#pragma unroll
  for (int term = 0; term < 8; ++term)
    sine = __dmul_rn(sine + conversion.sine_coefficients[term], square);
  sine = __dmul_rn(sine, angle) + angle;
  const double chord = 2 * (is_complement ? __dsqrt_rn(1 - __dmul_rn(sine, sine)) : sine);
  return __dmul_rn(chord, chord);
}

// The minimum eps whose threshold reaches the reduced `distance`; 0 and infinity stay.
DEVICE double compute_min_eps(const EpsConversion& conversion, double distance) {
  if (conversion.rule == IDENTITY || distance == 0 || distance == get_infinity()) return distance;
  double estimate = __dsqrt_rn(distance);
  // sqrt(x * x) is x unless the square underflows, so this is the root or the next float.
  if (conversion.rule == SQUARE && distance > 1e-300)
    return get_double(get_bits(estimate) + (__dmul_rn(estimate, estimate) < distance));
  if (conversion.rule == COSINE) estimate = distance / 2;
  if (conversion.rule == SPHERE) estimate = 2 * conversion.radius * asin(fmin(estimate / 2, 1.0));

  // An exponential search from the estimate, which becomes a bisection once it has a bracket.
  u64 low = 0, high = INFINITY_BITS, probe = get_bits(estimate);
#pragma unroll 1
  for (u64 step = 1; high - low > 1; step *= 2) {
    if (probe <= low || probe >= high) probe = low + (high - low) / 2, step = 0;
    const bool is_accepted = compute_threshold(conversion, get_double(probe)) >= distance;
    high = is_accepted ? probe : high;
    low = is_accepted ? low : probe;
    probe += is_accepted ? -step : step;
  }
  return get_double(high);
}
