#pragma once

#include <map>
#include <string>

namespace accuracy {

/// The worst errors found so far, which tools/accuracy/measured.txt keeps between runs.
class Measurements {
 public:
  Measurements();

  /// `column` is a dtype's name, or "fast".
  void set(std::string_view operation, std::string_view column, double ulps);
  /// Writes them back, and docs/operations.md from them and the catalogue.
  void save() const;

 private:
  std::string cell(std::string_view operation, std::string_view column) const;
  std::string page() const;

  std::map<std::pair<std::string, std::string>, double> ulps_;
};

}  // namespace accuracy
