// Makes one kernel of a product's epilogue, its factors and their prologues.

#include "fuse/rules.hpp"

namespace fusewise::fuse {
namespace {

using Contraction = Partition::Contraction;

/// The strides of an input's operand in the loop over (batches..., rows, columns, K).
Strides in_loop(const Layout& matrix, Side side, std::size_t rank) {
  const Layout own = k_last(matrix, side);
  const std::size_t batch_rank = own.shape.size() - 2, rows = rank - 3;
  Strides strides = Strides::filled(rank, 0);
  for (std::size_t axis = 0; axis < batch_rank; ++axis) {
    if (own.shape[axis] != 1) strides[rows - batch_rank + axis] = own.strides[axis];
  }
  strides[rows + static_cast<std::size_t>(side)] = own.strides[batch_rank];
  strides.back() = own.strides.back();
  return strides;
}

class ContractionBuilder {
 public:
  ContractionBuilder(Builder& builder, const Contraction& contraction)
      : builder_(builder),
        partition_(builder.partition),
        contraction_(contraction),
        kernel_(builder.sequence.kernels[contraction.group]),
        product_(kernel_.product.emplace(contraction.product)),
        vertex_(contraction.vertices.front()),
        node_(partition_.dag.node(vertex_)) {}

  void build() {
    add_run_stores();
    if (!align_epilogue()) return;
    product_.epilogue = kernel_.formula.as_epilogue();
    product_.result = kernel_.formula.terms.back().dtype;

    // The factors' terms come first.
    const std::vector<Term> epilogue = std::exchange(kernel_.formula.terms, {});
    bool has_factors = true;
    for (const Contraction::Input& input : contraction_.inputs) has_factors &= add_factor(input);
    if (!has_factors) return;
    add_epilogue(epilogue);
    for (std::size_t i = 0; i < contraction_.scales.size(); ++i) add_scales(sides[i]);

    const std::vector<Factor> factors = product_.factors;
    const Backend& backend = partition_.dag.request.backend;
    const ProductLoop parts{kernel_.loop, product_};
    if (!simplify_product(kernel_.loop, product_)) return refuse_epilogue();
    for (const Factor& factor : product_.factors) {
      if (factor.is_plain || backend.takes_prologue(parts, factor)) continue;
      refuse_prologue(contraction_.inputs[std::ranges::find(factors, factor.term, &Factor::term) -
                                          factors.begin()]);
      has_factors = false;
    }
    if (has_factors && !backend.takes_epilogue(parts)) refuse_epilogue();
  }

 private:
  void refuse_epilogue() { builder_.must_store(contraction_.vertices.back()); }

  void refuse_prologue(const Contraction::Input& input) {
    const auto bit = static_cast<std::uint8_t>(1U << static_cast<unsigned>(input.side));
    builder_.obstacles.push_back({input.product, {.copied_inputs = bit}});
  }

  /// Each tuple becomes a reduction, and each of its results a store.
  void add_run_stores() {
    const Handle group = contraction_.group;
    if (partition_.groups[group].run_axis == none) return;
    std::vector<const Partition::Store*> stores;
    for (const Partition::Store& store : partition_.stores) {
      if (store.group == group && store.run_reducer) stores.push_back(&store);
    }
    for (std::size_t first = 0; first < stores.size();) {
      Term total{
          .kind = Formula::Kind::reduce, .dtype = {}, .reducer = *stores[first]->run_reducer};
      do {
        const Partition::Store& store = *stores[first + total.arity];
        total.inputs[total.arity++] =
            builder_.term_of(group, store.use, store.vertex, store.target.dtype);
      } while (first + total.arity < stores.size() && stores[first + total.arity]->result > 0);

      const auto first_total = static_cast<TermId>(kernel_.formula.terms.size());
      for (; total.position < total.arity; ++total.position) {
        total.dtype = stores[first + total.position]->target.dtype;
        builder_.add_term(group, total);
      }
      for (std::size_t i = 0; i < total.arity; ++i, ++first) {
        const Place& target = stores[first]->target;
        const std::uint32_t position =
            builder_.add_operands(group, builder_.operand_of(Role::store, target), target.dtype);
        builder_.add_term(group, {Formula::Kind::store,
                                  target.dtype,
                                  1,
                                  position,
                                  {static_cast<TermId>(first_total + i)}});
        product_.run_stores.push_back(
            {position, ops::identity_bits(total.reducer, target.dtype, i).front()});
      }
    }
  }

  /// Fails unless the runs lie along the product's own rows or columns.
  bool align_runs(const Layout& sums) {
    const int axis = partition_.groups[contraction_.group].run_axis;
    if (axis == none) return true;
    const std::int64_t columns = node_.shape.back(), rows = node_.shape[node_.shape.size() - 2];
    const bool is_along_columns = sums.strides[axis] == 1 && sums.shape[axis] == columns;
    for (const RunStore& store : product_.run_stores) {
      Operand& operand = kernel_.loop.operands[store.operand];
      (is_along_columns ? operand.column_repeat : operand.row_repeat) = run_length;
    }
    const auto stores = std::ranges::count(kernel_.loop.operands, Role::store, &Operand::role);
    return stores == std::ssize(product_.run_stores) &&
           (is_along_columns || (sums.strides[axis] == columns && sums.shape[axis] == rows));
  }

  bool align_epilogue() {
    Loop& loop = kernel_.loop;
    const Layout& sums = builder_.sums.at(vertex_).second;
    const Layout& last = builder_.sums.at(contraction_.vertices.back()).second;
    if (last.shape != loop.extents || !builder_.is_located(contraction_.group, sums)) return false;
    if (last.offset != sums.offset || !same_strides(loop.extents, last.strides, sums.strides)) {
      refuse_epilogue();
      return false;
    }
    const bool is_aligned = align_runs(sums) && align_with_product(loop, sums, node_.shape,
                                                                   node_.inputs[0].shape().back());
    if (!is_aligned) builder_.must_store(vertex_);
    return is_aligned;
  }

  Operand operand_of(Place place, Side side) const {
    place.layout.strides = in_loop(place.layout, side, kernel_.loop.rank());
    return builder_.operand_of(Role::load, place, vertex_);
  }

  bool add_factor(const Contraction::Input& input) {
    std::vector<Operand>& operands = kernel_.loop.operands;
    if (const auto* place = std::get_if<Place>(&input.source)) {
      const auto position =
          static_cast<std::uint32_t>(append(operands, operand_of(*place, input.side)));
      const TermId term =
          builder_.add_term(contraction_.group, {Formula::Kind::load, place->dtype, 0, position});
      product_.factors.push_back({input.side, position, 1, term, true});
      return true;
    }
    const Handle use = std::get<Handle>(input.source), group = partition_.uses[use].group;
    const Kernel& prologue = builder_.sequence.kernels[group];
    if (builder_.failed_prologues.contains(group) || !prologue.indexed.empty() ||
        prologue.fault_term || prologue.loop.operands.empty() || prologue.loop.stores_any(false)) {
      refuse_prologue(input);
      return false;
    }
    const TermId term = builder_.term_of(group, use, none, {});
    const std::size_t first = operands.size();
    product_.factors.push_back(
        {input.side, first, prologue.loop.operands.size(),
         static_cast<TermId>(builder_.absorb(contraction_.group, group) + term), false,
         prologue.loop.cost});
    for (Operand& operand : std::span(operands).subspan(first)) {
      operand.strides =
          in_loop({prologue.loop.extents, operand.strides}, input.side, kernel_.loop.rank());
    }
    return true;
  }

  void add_epilogue(std::span<const Term> epilogue) {
    const std::size_t first_term = kernel_.formula.terms.size();
    for (Term term : epilogue) {
      for (TermId& input : std::span(term.inputs).first(term.arity)) input += first_term;
      if (term.kind == Formula::Kind::product) {
        term.arity = sides.size();
        for (std::size_t i = 0; i < sides.size() + term.position; ++i) {
          const Factor& factor = product_.factors[i];
          term.inputs[static_cast<std::size_t>(factor.side)] = factor.term;
        }
      }
      kernel_.formula.terms.push_back(term);
    }
    for (IndexedOperand& indexed : kernel_.indexed) indexed.first_term += first_term;
    if (kernel_.fault_term) *kernel_.fault_term += first_term;
  }

  void add_scales(Side side) {
    const Place& place = contraction_.scales[static_cast<std::size_t>(side)];
    Operand scales = operand_of(place, side);
    scales.repeat = scale_block;
    const std::size_t axis =
        ProductLoop{kernel_.loop, product_}.row_axis() + static_cast<std::size_t>(side);
    const Shape shape = k_last(place.layout, side).shape;
    if (shape[shape.size() - 2] != kernel_.loop.extents[axis])
      (side == Side::left ? scales.row_repeat : scales.column_repeat) = scale_block;
    kernel_.loop.operands.push_back(scales);
  }

  Builder& builder_;
  const Partition& partition_;
  const Contraction& contraction_;
  Kernel& kernel_;
  Product& product_;
  Handle vertex_;
  const Node& node_;
};

}  // namespace

Layout transposed(Layout layout) {
  for (Dims* dims : {&layout.shape, &layout.strides})
    std::swap((*dims)[dims->size() - 2], dims->back());
  return layout;
}

void build_contraction(Builder& builder, const Contraction& contraction) {
  ContractionBuilder(builder, contraction).build();
}

}  // namespace fusewise::fuse
