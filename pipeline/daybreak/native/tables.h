// Kernels on the rows of a matrix: finding the distinct ones, gathering, summing and updating them.
#pragma once

#include <cmath>
#include <cstring>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "parallel.h"

namespace daybreak {

constexpr Index ROWS_A_CHUNK = 4096;
constexpr Index AHEAD = 16;  // rows lie all over memory, so each is asked for this many turns early

// Call work(width). The default width is passed as a constant, so that the compiler unrolls the loops over it.
template <class Work>
void with_width(Index width, const Work& work) {
  width == 16 ? work(std::integral_constant<Index, 16>()) : work(width);
}

template <class Number>
[[gnu::always_inline]] inline void prefetch(const Number* row, Index width) {
  for (Index column = 0; column < width; column += 64 / sizeof(Number)) __builtin_prefetch(row + column);
}

inline void require_rows(const Index* rows, Index count, Index limit) {
  Index signs = 0;
  for (Index at = 0; at < count; ++at) signs |= rows[at] | (std::uint64_t(limit) - 1 - rows[at]);
  if (signs >= 0) return;
  const Index bad = *std::find_if(rows, rows + count, [=](Index row) { return row < 0 || row >= limit; });
  throw std::invalid_argument("Row " + std::to_string(bad) + " is not among the " + std::to_string(limit) +
                              " that there are. Ids must be from 0 up, and below their table's `rows`.");
}

// List the distinct keys in order of appearance, with each key's place in that list. Returns how many there are.
inline Index find_distinct(const Index* keys, Index count, Index* distinct, Index* places) {
  if (count > INT32_MAX) throw std::invalid_argument("A batch has over 2^31 ids. Lower the batch size.");
  int bits = 1;
  while ((Index(1) << bits) < 2 * count) ++bits;
  std::vector<std::int32_t> slots(Index(1) << bits, -1);  // open addressing; a slot holds a place
  const auto home = [=](Index key) { return std::uint64_t(key) * 0x9E3779B97F4A7C15 >> (64 - bits); };
  Index found = 0;
  for (Index at = 0; at < count; ++at) {
    if (at + AHEAD < count) __builtin_prefetch(&slots[home(keys[at + AHEAD])]);
    const Index key = distinct[found] = keys[at];
    auto slot = home(key);
    // An empty slot stands for the next place. So new and known keys take one path, and no branch is mispredicted.
    const auto place = [&] { return std::min<Index>(std::uint32_t(slots[slot]), found); };
    while (distinct[place()] != key) slot = (slot + 1) & (slots.size() - 1);
    slots[slot] = places[at] = place();
    found += places[at] == found;
  }
  return found;
}

inline void gather(const float* matrix, Index limit, Index any_width, const Index* rows, Index count, float* found) {
  require_rows(rows, count, limit);
  with_width(any_width, [=](auto width) {
    in_chunks(count, ROWS_A_CHUNK, [=](Index start, Index stop) {
      for (Index at = start; at < stop; ++at) {
        if (at + 2 * AHEAD < stop) prefetch(matrix + rows[at + 2 * AHEAD] * width, width);
        __builtin_memcpy(found + at * width, matrix + rows[at] * width, width * sizeof(float));
      }
    });
  });
}

// Add each row of values to the sum at its place. One thread makes each sum, in the order of the rows.
inline void sum_by_place(const float* values, Index any_width, const Index* places, Index count, Index limit,
                         float* sums) {
  require_rows(places, count, limit);
  in_chunks(limit * any_width, 16 * ROWS_A_CHUNK, [=](Index start, Index stop) {
    std::memset(sums + start, 0, (stop - start) * sizeof(float));
  });
  Index parts = 1;
  while (2 * parts <= std::min<Index>(threads, count / ROWS_A_CHUNK)) parts *= 2;
  with_width(any_width, [=](auto width) {
    in_chunks(parts, 1, [=](Index part, Index) {
      Index own[ROWS_A_CHUNK];
      for (Index start = 0; start < count; start += ROWS_A_CHUNK) {
        Index owned = 0;
        for (Index at = start; at < std::min(count, start + ROWS_A_CHUNK); ++at) {
          own[owned] = at;
          owned += (places[at] >> 4 & (parts - 1)) == part;  // neighbouring places share lines of the cache
        }
        for (Index at = 0; at < owned; ++at) {
          if (at + AHEAD < owned) prefetch(sums + places[own[at + AHEAD]] * width, width);
          float* sum = sums + places[own[at]] * width;
          const float* value = values + own[at] * width;
#pragma omp simd
          for (Index column = 0; column < width; ++column) sum[column] += value[column];
        }
      }
    });
  });
}

// The rules of embeddings/optimizers.py, for one value. Each updates its state, and returns the descent.
struct Adagrad {
  static constexpr int SLOTS = 1;
  float decay, epsilon;

  float operator()(float gradient, float& squares, float&) const {
    squares = decay * squares + gradient * gradient;
    return gradient / std::sqrt(squares + epsilon);
  }
};

struct Adam {
  static constexpr int SLOTS = 2;
  float beta_1, beta_2, epsilon, correction;

  float operator()(float gradient, float& mean, float& squares) const {
    mean = beta_1 * mean + (1 - beta_1) * gradient;
    squares = beta_2 * squares + (1 - beta_2) * gradient * gradient;
    return correction * mean / (std::sqrt(squares) + epsilon);
  }
};

struct Posterior {
  static constexpr int SLOTS = 1;
  float penalty, adagrad_rate;

  float operator()(float gradient, float& evidence, float&) const {
    const float square = gradient * gradient;
    const float root = 1 / std::sqrt(penalty + evidence + square * (square / (square + penalty)));
    evidence += square;
    return gradient * root * (root + adagrad_rate);
  }
};

struct Step {
  const Index* rows;  // each at most once
  Index count, width;
  const float* gradient;
  float scale;  // of the gradient
  const float* rates;
  bool has_rate_by_row;
};

// Move some rows of the first matrix. The others are the rule's state.
template <class Rule>
void update(const Rule rule, float* const* matrices, Index limit, const Step step) {
  require_rows(step.rows, step.count, limit);
  with_width(step.width, [=](auto width) {
    in_chunks(step.count, 1 + 16 * ROWS_A_CHUNK / (width + 1), [=](Index start, Index stop) {
      for (Index at = start; at < stop; ++at) {
        for (int slot = 0; slot <= Rule::SLOTS && at + AHEAD < stop; ++slot)
          prefetch(matrices[slot] + step.rows[at + AHEAD] * width, width);
        const Index row = step.rows[at] * width;
        float *values = matrices[0] + row, *first = matrices[1] + row, *last = matrices[Rule::SLOTS] + row;
        const float *gradient = step.gradient + at * width, rate = step.rates[step.has_rate_by_row ? at : 0];
#pragma omp simd
        for (Index column = 0; column < width; ++column)
          values[column] -= rate * rule(step.scale * gradient[column], first[column], last[column]);
      }
    });
  });
}

}  // namespace daybreak
