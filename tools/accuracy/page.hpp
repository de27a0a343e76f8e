#pragma once

#include <map>
#include <string>

namespace accuracy {

/// The worst errors found so far, which tools/accuracy/measured.txt keeps between runs.
class Measurements {
 public:
  Measurements();

  /// `column` is a dtype's name, "fast", or "sample32" for a sample of float32.
  void set(std::string_view operation, std::string_view column, double ulps);
  /// Empty if it has not been measured.
  std::string cell(std::string_view operation, std::string_view column) const;
  /// Writes them back, and docs/operations.md from them and the catalogue.
  void save() const;

 private:
  std::string page() const;

  std::map<std::pair<std::string, std::string>, double> ulps_;
};

}  // namespace accuracy
