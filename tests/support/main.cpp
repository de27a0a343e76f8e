#include <gtest/gtest.h>

#include <cstdlib>

int main(int argc, char** argv) {
  setenv("FUSEWISE_VERIFY", "1", /*overwrite=*/0);  // The JIT then runs LLVM's verifier.
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
