// Kernels on the rows of a batch: DLRM's dot products, the factorisation machine, and ramps.
#pragma once

#include <cstring>
#include <numeric>

#include "tables.h"

namespace daybreak {

constexpr Index EXAMPLES_A_CHUNK = 128;

// The upper half of a float. Kernels read and write these, but compute in floats.
struct Bfloat16 {
  std::uint16_t bits;

  Bfloat16(float value) {
    std::uint32_t all;
    std::memcpy(&all, &value, 4);
    bits = (value == value ? all + 0x7FFF + (all >> 16 & 1) : 0x7FC00000) >> 16;  // to the nearest, or to even
  }

  operator float() const {
    const std::uint32_t all = std::uint32_t(bits) << 16;
    float value;
    std::memcpy(&value, &all, 4);
    return value;
  }
};

// Matrix products are made in tiles that fill the CPU's vector registers.
constexpr Index TILE_ROWS = 4, TILE_COLUMNS = 16;
using Lanes [[gnu::vector_size(32), gnu::aligned(4)]] = float;
#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
using Picks [[gnu::vector_size(32)]] = int;
#define SHUFFLE(first, second, ...) __builtin_shuffle(first, second, Picks{__VA_ARGS__})
#endif

inline Lanes& lanes(float* numbers) { return *reinterpret_cast<Lanes*>(numbers); }
inline const Lanes& lanes(const float* numbers) { return *reinterpret_cast<const Lanes*>(numbers); }

inline Index rounded_up(Index count, Index unit) { return (count + unit - 1) / unit * unit; }

// Write to out(i), for each row i of a tile, the sum over k of left(i, k) times 16 numbers from row k of right.
template <class Left, class Out>
[[gnu::always_inline]] inline void multiply_tile(Left left, const float* right, Index stride, Index depth, Out out) {
  Lanes sums[TILE_ROWS][2] = {};
  for (Index k = 0; k < depth; ++k, right += stride)
#pragma GCC unroll 4
    for (Index i = 0; i < TILE_ROWS; ++i) {
      const float factor = left(i, k);
      sums[i][0] += factor * lanes(right), sums[i][1] += factor * lanes(right + 8);
    }
#pragma GCC unroll 4
  for (Index i = 0; i < TILE_ROWS; ++i) lanes(out(i)) = sums[i][0], lanes(out(i) + 8) = sums[i][1];
}

// Transpose 8 rows of 8 numbers, by interleaving single numbers, pairs, and then fours.
inline void transpose(const float* from, Index from_stride, float* to, Index to_stride) {
  Lanes a[8], b[8];
#pragma GCC unroll 8
  for (int i = 0; i < 8; ++i) a[i] = lanes(from + i * from_stride);
#pragma GCC unroll 4
  for (int i = 0; i < 8; i += 2) {
    b[i] = SHUFFLE(a[i], a[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    b[i + 1] = SHUFFLE(a[i], a[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const int first = i / 2 * 4 + i % 2;
    a[2 * i] = SHUFFLE(b[first], b[first + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    a[2 * i + 1] = SHUFFLE(b[first], b[first + 2], 2, 3, 10, 11, 6, 7, 14, 15);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    lanes(to + i * to_stride) = SHUFFLE(a[i], a[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    lanes(to + (i + 4) * to_stride) = SHUFFLE(a[i], a[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
  }
}

// For each example, a summary [width] and embeddings [features, width]. Together they are its vectors x_0 to x_n.
template <class Number>
struct Vectors {
  Number *summary, *embeddings;
  Index examples, features, width;

  Number* of(Index example, Index i) const {
    return i ? embeddings + (example * features + i - 1) * width : summary + example * width;
  }
};

inline Index pairs_before(Index i) { return i * (i - 1) / 2; }

template <class From, class To, class Count>
void copy(const From* from, Count count, To* to) {
#pragma omp simd
  for (Index at = 0; at < count; ++at) to[at] = float(from[at]);
}

// Write for each example its summary, and then x_i . x_j for j < i, ordered by i.
template <class Number>
void dots(const Vectors<const Number> x, Number* out) {
  const Index count = x.features + 1, pairs = pairs_before(count), padded = rounded_up(count, TILE_COLUMNS);
  with_width(x.width, [=](auto width) {
    in_chunks(x.examples, EXAMPLES_A_CHUNK, [=](Index start, Index stop) {
      std::vector<float> rows((padded + TILE_ROWS) * width + 8), columns((width + 8) * padded);
      std::vector<float> found(pairs_before(count + TILE_ROWS) + TILE_COLUMNS);
      for (Index example = start; example < stop; ++example) {
        copy(x.of(example, 0), width, rows.data());
        copy(x.of(example, 1), x.features * width, rows.data() + width);
        for (Index j = 0; j < x.features; j += 8)
          for (Index k = 0; k < width; k += 8) transpose(&rows[j * width + k], width, &columns[k * padded + j], padded);
        // A tile's rows run on past the diagonal, into the start of later rows. In this order those are written last.
        for (Index top = 1; top < count; top += TILE_ROWS)
          for (Index j = top / TILE_COLUMNS * TILE_COLUMNS; j >= 0; j -= TILE_COLUMNS)
            multiply_tile([&](Index i, Index k) { return rows[(top + i) * width + k]; }, &columns[j], padded, width,
                          [&](Index i) { return &found[pairs_before(top + i) + j]; });
        copy(rows.data(), width, out + example * (width + pairs));
        copy(found.data(), pairs, out + example * (width + pairs) + width);
      }
    });
  });
}

// The gradient of x_i is the sum over j of x_j times the upstream gradient of their pair.
template <class Number>
void dots_gradient(const Vectors<const Number> x, const Number* upstream, const Vectors<Number> gradient) {
  const Index count = x.features + 1, pairs = pairs_before(count), padded_count = rounded_up(count, TILE_ROWS);
  std::vector<std::uint32_t> pair_of(count * padded_count, pairs);  // where there is no pair, a zero after them all
  for (Index i = 0; i < count; ++i)
    for (Index j = 0; j < i; ++j) pair_of[i * padded_count + j] = pair_of[j * padded_count + i] = pairs_before(i) + j;
  with_width(x.width, [&](auto width) {
    in_chunks(x.examples, EXAMPLES_A_CHUNK, [&](Index start, Index stop) {
      const Index padded = rounded_up(width, TILE_COLUMNS);
      std::vector<float> rows(count * padded), slopes(pairs + 1), found(padded_count * padded);
      for (Index example = start; example < stop; ++example) {
        const Number* given = upstream + example * (width + pairs);
        copy(given + width, pairs, slopes.data());
        for (Index i = 0; i < count; ++i) copy(x.of(example, i), width, &rows[i * padded]);
        for (Index top = 0; top < count; top += TILE_ROWS) {
          const Index next = std::min(example + 1, stop - 1);  // its memory comes a part at a time, behind the products
          prefetch(upstream + next * (width + pairs) + top * pairs / count, TILE_ROWS * count / 2);
          prefetch(x.of(next, top), TILE_ROWS * width), prefetch(gradient.of(next, top), TILE_ROWS * width);
          for (Index k = 0; k < width; k += TILE_COLUMNS)
            multiply_tile([&](Index i, Index j) { return slopes[pair_of[j * padded_count + top + i]]; }, &rows[k],
                          padded, count, [&](Index i) { return &found[(top + i) * padded + k]; });
        }
        for (Index k = 0; k < width; ++k) found[k] += given[k];
        for (Index i = 0; i < count; ++i) copy(&found[i * padded], width, gradient.of(example, i));
      }
    });
  });
}

// A factorisation machine: sum_i w_i . x_i + sum_(i<j) v_i . v_j. Here v_i is g_i * x_i by element, and v_0 is x_0.
// Weights w and gates g are [features, width]; x_0 has none.
inline void factorisation(const Vectors<const float> x, const float* weights, const float* gates, float* out) {
  with_width(x.width, [=](auto width) {
    in_chunks(x.examples, EXAMPLES_A_CHUNK, [=](Index start, Index stop) {
      std::vector<float> earlier(width), terms(width);
      for (Index example = start; example < stop; ++example) {
        copy(x.of(example, 0), width, earlier.data());
        std::fill(terms.begin(), terms.end(), 0);
        const float* values = x.of(example, 1);
        for (Index at = 0; at < x.features * width; at += width)
#pragma omp simd
          for (Index k = 0; k < width; ++k) {
            terms[k] += values[at + k] * (weights[at + k] + gates[at + k] * earlier[k]);
            earlier[k] += values[at + k] * gates[at + k];
          }
        out[example] = std::accumulate(terms.begin(), terms.end(), 0.f);
      }
    });
  });
}

// Each chunk of examples gives its own share of the gradients of weights and gates: [chunks, 2, features, width].
inline void factorisation_gradient(const Vectors<const float> x, const float* weights, const float* gates,
                                   const float* upstream, const Vectors<float> gradient, float* shares) {
  with_width(x.width, [=](auto width) {
    in_chunks(x.examples, EXAMPLES_A_CHUNK, [=](Index start, Index stop) {
      const Index size = x.features * width;
      float *of_weights = shares + start / EXAMPLES_A_CHUNK * 2 * size, *of_gates = of_weights + size;
      std::fill_n(of_weights, 2 * size, 0);
      std::vector<float> total(width);
      for (Index example = start; example < stop; ++example) {
        const float *summary = x.of(example, 0), *values = x.of(example, 1), slope = upstream[example];
        float *of_summary = gradient.of(example, 0), *of_values = gradient.of(example, 1);
        std::fill(total.begin(), total.end(), 0);
        for (Index at = 0; at < size; at += width)
#pragma omp simd
          for (Index k = 0; k < width; ++k) total[k] += gates[at + k] * values[at + k];
        for (Index k = 0; k < width; ++k) of_summary[k] = slope * total[k], total[k] += summary[k];
        for (Index at = 0; at < size; at += width)
#pragma omp simd
          for (Index k = 0; k < width; ++k) {
            const float value = values[at + k], others = total[k] - gates[at + k] * value;
            of_values[at + k] = slope * (weights[at + k] + gates[at + k] * others);
            of_weights[at + k] += slope * value;
            of_gates[at + k] += slope * value * others;
          }
      }
    });
  });
}

// As in models/ramps.py: numbers [examples, count] and knots [4, count, each] give [examples, count, each].
inline void ramps(const float* numbers, Index examples, Index count, const float* knots, Index each, float* out) {
  const Index size = count * each;
  const float *low = knots, *high = low + size, *centre = high + size, *slope = centre + size;
  in_chunks(examples, 4 * EXAMPLES_A_CHUNK, [=](Index start, Index stop) {
    for (Index example = start; example < stop; ++example) {
      float* row = out + example * size;
      for (Index number = 0; number < count; ++number)
        std::fill_n(row + number * each, each, numbers[example * count + number]);
#pragma omp simd
      for (Index at = 0; at < size; ++at) {
        const float value = row[at], least = low[at], most = high[at], raised = value < least ? least : value;
        const float ramp = ((raised > most ? most : raised) - centre[at]) * slope[at];
        row[at] = value == value ? ramp : 0;
      }
    }
  });
}

}  // namespace daybreak
