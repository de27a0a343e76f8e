#include "oracle/attention.hpp"

#include <numbers>

#include "oracle/summation.hpp"

namespace fusewise::oracle {
namespace {

/// The coefficients of P, from the highest power down, where 2^x = 1 + x P(x).
std::vector<double> coefficients_for(DType dtype) {
  if (bit_width(dtype) == 16) return {0x1.3a0728p-7, 0x1.c9fd3ap-5, 0x1.ec036ap-3, 0x1.62e12ap-1};
  if (dtype == float32) {
    return {0x1.3ec254p-13, 0x1.5f0cacp-10, 0x1.3b31fcp-7,
            0x1.c6af74p-5,  0x1.ebfbd6p-3,  0x1.62e43p-1};
  }
  return {0x1.e952380e19ed8p-32, 0x1.e61b08abde4dap-28, 0x1.b525379ae1abdp-24,
          0x1.62bfc7cdc4ed5p-20, 0x1.ffcbfc5d47bf8p-17, 0x1.4309130ec1a4dp-13,
          0x1.5d87fe78a03bap-10, 0x1.3b2ab6fba01a9p-7,  0x1.c6b08d704a126p-5,
          0x1.ebfbdff82c5a4p-3,  0x1.62e42fefa39efp-1};
}

std::vector<double> numbers_of(const Expr& x) {
  return eval(astype(x, float64)).to_vector<double>();
}

/// `T` is the dtype that attention computes in.
template <class T>
class Softmax {
 public:
  explicit Softmax(const AttentionCase& head)
      : head_(head),
        scale_(static_cast<T>(head.scale)),
        unit_(!head.bias && scale_ >= 0x1p-20 && scale_ <= 0x1p20 ? scale_ : 1) {}

  std::pair<Tensor, Tensor> results() const {
    const std::int64_t queries = head_.q.shape()[0];
    std::vector<T> outputs, references, weights;
    for (std::int64_t query = 0; query < queries; ++query) {
      const Sums totals = totals_of(query);
      const T divisor = totals.weights == 0 ? 1 : totals.weights;
      for (const T sum : totals.values)
        outputs.push_back(is_half_ ? (sum + 0) * (1 / divisor) : (sum + 0) / divisor);
      references.push_back(totals.reference * unit_);
      weights.push_back(totals.weights);
    }
    return {from_vector(outputs, Shape{queries, head_.v.shape()[1]}),
            eval(from_vector(references) + log(from_vector(weights)))};
  }

  std::vector<Tensor> gradients(const Tensor& cotangent) const {
    const DType compute = computed_as(dtype_);
    const Tensor output = eval(astype(results().first, dtype_));
    const std::vector<double> g = numbers_of(cotangent);
    const std::vector<double> deltas =
        numbers_of(sum(astype(cotangent, compute) * astype(output, compute), -1));
    const std::size_t queries = deltas.size();
    std::vector<double> weights(queries * keys_), slopes(queries * keys_);
    for (std::size_t query = 0; query < queries; ++query) {
      const Sums totals = totals_of(query);
      const T logarithm = T(numbers_of(log2(from_vector(std::vector{totals.weights})))[0]);
      const bool is_folded = is_half_ && std::abs(totals.reference * rate_) <= 1024;
      const T shift = is_folded ? 0 : totals.reference;
      const T offset = is_folded ? std::fma(totals.reference, rate_, logarithm) : logarithm;
      for (std::size_t key = 0; key < keys_; ++key) {
        if (mask_[query * keys_ + key] == 0) continue;
        const T weight = power_of_two(std::fma(score_of(query, key) - shift, rate_, -offset));
        const T product =
            T(chain_products(dtype_, std::span(g).subspan(query * value_size_, value_size_),
                             std::span(v_).subspan(key * value_size_, value_size_)));
        weights[query * keys_ + key] = rounded(weight);
        slopes[query * keys_ + key] =
            rounded((head_.bias ? weight * scale_ : weight) * (product - T(deltas[query])));
      }
    }
    const T scale = head_.bias ? 1 : scale_;
    return {product_of(slopes, {keys_, 1}, k_, size_, scale),
            product_of(slopes, {1, keys_}, q_, size_, scale),
            product_of(weights, {1, keys_}, g, value_size_, 1)};
  }

 private:
  static constexpr T masked = -std::numeric_limits<T>::infinity();

  struct Sums {
    std::vector<T> values;
    T weights = 0;
    T reference = std::numeric_limits<T>::lowest();
  };

  double rounded(T x) const { return double(convert({x}, computed_as(dtype_), dtype_).real); }

  /// `strides` are those of `left`, along its rows and along K. `right` has rows of `size`
  /// elements.
  Tensor product_of(const std::vector<double>& left, std::array<std::size_t, 2> strides,
                    const std::vector<double>& right, std::size_t size, T scale) const {
    std::vector<double> row(right.size() / size), column(row.size());
    std::vector<T> sums(left.size() / row.size() * size);
    for (std::size_t i = 0; i < sums.size(); ++i) {
      for (std::size_t k = 0; k < row.size(); ++k)
        row[k] = left[i / size * strides[0] + k * strides[1]],
        column[k] = right[k * size + i % size];
      sums[i] = std::fma(T(chain_products(dtype_, row, column)), scale, T{0});
    }
    return reshape(from_vector(sums), {-1, static_cast<std::int64_t>(size)});
  }

  T power_of_two(T x) const {
    const T whole = std::nearbyint(x);
    if (whole < std::numeric_limits<T>::min_exponent - 1) return 0;
    T slope = 0;
    for (const double each : coefficients_) slope = std::fma(slope, x - whole, T(each));
    return std::fma(slope, x - whole, T{1}) * std::ldexp(T{1}, static_cast<int>(whole));
  }

  T weight_of(T score, T reference) const {
    const bool is_folded = is_half_ && std::abs(reference * rate_) <= 1024;
    return power_of_two(is_folded ? std::fma(score, rate_, -(reference * rate_))
                                  : (score - reference) * rate_);
  }

  T score_of(std::size_t query, std::size_t key) const {
    if (mask_[query * keys_ + key] == 0) return masked;
    const T sum = T(chain_products(dtype_, std::span(q_).subspan(query * size_, size_),
                                   std::span(k_).subspan(key * size_, size_)));
    if (head_.bias) return sum * scale_ + T(bias_[query * keys_ + key]);
    return unit_ == scale_ ? sum : sum * scale_;
  }

  std::size_t keys_in_block() const {
    if (std::max(size_, value_size_) > 128) return is_half_ ? 64 : dtype_ == float32 ? 32 : 8;
    return is_half_ ? 128 : dtype_ == float32 ? 64 : 32;
  }

  Sums chunk_of(std::size_t query, std::size_t start, std::size_t end) const {
    Sums sums{std::vector<T>(value_size_)};
    std::array<T, 8> partial{};
    for (std::size_t first = start; first < end; first += keys_in_block()) {
      std::vector<T> scores(std::min(keys_in_block(), end - first));
      for (std::size_t i = 0; i < scores.size(); ++i) scores[i] = score_of(query, first + i);

      const T greatest = std::ranges::max(scores);
      if ((greatest - sums.reference) * rate_ > 8) {
        const T factor = power_of_two((sums.reference - greatest) * rate_);
        for (T& sum : sums.values) sum *= factor;
        for (T& sum : partial) sum *= factor;
        sums.reference = greatest;
      }

      std::vector<double> weights(scores.size()), column(scores.size());
      for (std::size_t i = 0; i < scores.size(); ++i) {
        const T weight = weight_of(scores[i], sums.reference);
        partial[i % 8] += weight;
        weights[i] = rounded(weight);
      }
      for (std::size_t feature = 0; feature < value_size_; ++feature) {
        for (std::size_t i = 0; i < scores.size(); ++i)
          column[i] = scores[i] == masked ? 0 : v_[(first + i) * value_size_ + feature];
        sums.values[feature] = T(chain_products(dtype_, weights, column, sums.values[feature]));
      }
    }
    sums.weights = ((partial[0] + partial[1]) + (partial[2] + partial[3])) +
                   ((partial[4] + partial[5]) + (partial[6] + partial[7]));
    return sums;
  }

  Sums totals_of(std::size_t query) const {
    const std::size_t keys_in_chunk = !is_half_                           ? 256
                                      : std::max(size_, value_size_) > 64 ? 2048
                                                                          : 1024;
    Sums totals{std::vector<T>(value_size_)};
    for (std::size_t first = 0; first < keys_; first += keys_in_chunk) {
      const Sums chunk = chunk_of(query, first, std::min(first + keys_in_chunk, keys_));
      const T greater = std::max(totals.reference, chunk.reference);
      const T of_chunk = power_of_two((chunk.reference - greater) * rate_);
      const T of_totals = power_of_two((totals.reference - greater) * rate_);
      for (std::size_t i = 0; i < value_size_; ++i)
        totals.values[i] = std::fma(chunk.values[i], of_chunk, totals.values[i] * of_totals);
      totals.weights = std::fma(chunk.weights, of_chunk, totals.weights * of_totals);
      totals.reference = greater;
    }
    return totals;
  }

  const AttentionCase& head_;
  T scale_;
  /// The part of the scale that waits until the weights are taken.
  T unit_;
  T rate_ = unit_ * std::numbers::log2e_v<T>;
  DType dtype_ = head_.q.dtype();
  bool is_half_ = bit_width(dtype_) == 16;
  std::vector<double> coefficients_ = coefficients_for(dtype_);
  std::size_t keys_ = head_.k.shape()[0], size_ = head_.k.shape()[1];
  std::size_t value_size_ = head_.v.shape()[1];
  std::vector<double> q_ = numbers_of(head_.q), k_ = numbers_of(head_.k), v_ = numbers_of(head_.v);
  std::vector<double> mask_ = numbers_of(head_.mask);
  std::vector<double> bias_ = head_.bias ? numbers_of(*head_.bias) : std::vector<double>();
};

}  // namespace

std::pair<Tensor, Tensor> attend_in_order(const AttentionCase& head) {
  return head.q.dtype() == float64 ? Softmax<double>(head).results()
                                   : Softmax<float>(head).results();
}

std::vector<Tensor> differentiate_in_order(const AttentionCase& head, const Tensor& cotangent) {
  return head.q.dtype() == float64 ? Softmax<double>(head).gradients(cotangent)
                                   : Softmax<float>(head).gradients(cotangent);
}

}  // namespace fusewise::oracle
