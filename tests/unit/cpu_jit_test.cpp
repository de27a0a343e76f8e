#include <cstdlib>

#include "cpu/codegen/jit.hpp"
#include "support/testing.hpp"

namespace fusewise::host {
namespace {

class Verifier : public testing::Test {
 protected:
  void SetUp() override {
    if (const char* value = std::getenv(variable)) earlier_ = value;
    setenv(variable, "1", 1);
  }
  void TearDown() override { setenv(variable, earlier_.c_str(), 1); }

 private:
  static constexpr const char* variable = "FUSEWISE_VERIFY";
  std::string earlier_;
};

std::string function_of(const std::string& body) {
  return "define void @kernel0(ptr %addresses) {\n" + body + "ret void\n}\n";
}

TEST_F(Verifier, PassesAValidModule) {
  const MachineCode code(function_of("%a = add i64 1, 1\n%b = add i64 %a, 1\n"));
  EXPECT_NE(code.function(0), nullptr);
}

TEST_F(Verifier, RefusesAUseBeforeItsDefinition) {
  // The parser alone accepts this.
  const std::string source = function_of("%b = add i64 %a, 1\n%a = add i64 1, 1\n");
  EXPECT_ERROR(MachineCode{source}, Error, "verifier", "does not dominate all uses");
}

}  // namespace
}  // namespace fusewise::host
