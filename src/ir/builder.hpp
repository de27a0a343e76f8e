#pragma once

#include <map>
#include <vector>

#include "ir/program.hpp"

namespace fusewise::ir {

/// Collects the primitives that traced values record on this thread while it lives.
class Builder {
 public:
  explicit Builder(Natives natives);
  ~Builder();
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  static Builder& current();

  Natives natives() const { return natives_; }
  const Instruction& operator[](Id id) const;

  /// Appends an instruction, unless it simplifies to one that is there already.
  Id add(const Instruction& instruction);
  std::uint64_t add_table(const Table& table);
  void store(std::size_t port, Id value) { program_.stores.push_back({port, value}); }
  void scatter(const Scatter& scatter) { program_.scatters.push_back(scatter); }
  void report(const Report& report) { program_.reports.push_back(report); }

  /// The program, without the instructions that no write needs.
  Program finish() const;

 private:
  Id append(const Instruction& instruction);
  void forget_since(Id first);

  Natives natives_;
  Program program_;
  std::map<Instruction, Id> known_;
  Builder* enclosing_;
};

/// For each instruction, whether some effect of the program depends on it.
std::vector<bool> find_needed(const Program& program);

}  // namespace fusewise::ir
